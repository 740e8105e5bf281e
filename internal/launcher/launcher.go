// Package launcher is the launcher behind launch.Main and c10d run. It serves the
// job's store, finds the launchers of the other nodes, gives each rank the
// variables that torchrun would, and leaves the processes to package supervise.
package launcher

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// Run runs this node's ranks to their end. Pass its result to [ExitCode].
func Run(ctx context.Context, spec Spec) (err error) {
	if err := spec.validate(); err != nil {
		return err
	}
	spec.MasterAddr = cmp.Or(spec.MasterAddr, rendezvous.Loopback)
	if spec.hostTimeout, err = rendezvous.HostTimeout(0, nil); err != nil {
		return err
	}
	ctx, stop := supervise.NotifyContext(ctx)
	defer stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	if spec.token, err = spec.chooseToken(ctx); err != nil {
		return causeOr(ctx, err)
	}
	server, err := serveStore(ctx, &spec, newProofLog(fail))
	if err != nil {
		return causeOr(ctx, err)
	}
	if server != nil {
		defer server.Close() //nolint:errcheck // the job's outcome is decided by then
	}
	return runNode(ctx, spec, server)
}

// causeOr prefers the reason why ctx has ended to an error that may follow from it.
func causeOr(ctx context.Context, err error) error { return cmp.Or(context.Cause(ctx), err) }

// A placement is what a node must learn from the others before it starts its ranks.
type placement struct {
	runID     string
	firstRank int
	worldSize int
	restarts  int // so far
}

func runRanks(ctx context.Context, spec Spec, place placement) error {
	ranks, cores := make([]supervise.Rank, spec.Ranks), cores()
	for local := range ranks {
		var err error
		if ranks[local], err = spec.rank(place, cores, local); err != nil {
			return err
		}
	}
	return supervise.Run(ctx, spec.supervised(ranks))
}

func (s Spec) rank(place placement, cores, local int) (supervise.Rank, error) {
	number := place.firstRank + local
	out, outErr := s.stream(place.restarts, local, stdout)
	errs, errsErr := s.stream(place.restarts, local, stderr)
	out.Direct = number == 0 && s.RankZeroDirect && out == supervise.Stream{}
	return supervise.Rank{
		Number: number, Env: environment(s, place, cores, local), Label: s.labelOf(number, local),
		Stdin: number == 0, Stdout: out, Stderr: errs,
	}, cmp.Or(outErr, errsErr)
}

func (s Spec) supervised(ranks []supervise.Rank) supervise.Node {
	return supervise.Node{
		Path: s.Path, Args: s.Args, Dir: s.Dir, Ranks: ranks, Grace: s.Grace, GraceSetting: s.GraceSetting, BlamesPeer: blamesPeer,
	}
}

// pytorchLostPeer matches what Gloo and NCCL make PyTorch say when a peer has gone.
var pytorchLostPeer = regexp.MustCompile(
	`gloo/transport/.*(Connection (closed|reset) by peer|Broken pipe|Socket (unexpectedly )?closed)|NCCL.*remote process exited`)

// blamesPeer goes by text, as that is all that survives log.Fatal, go run and shell scripts.
func blamesPeer(lastLine string) bool {
	return fault.QuotesEffect(lastLine) || pytorchLostPeer.MatchString(lastLine)
}

// ExitCode returns the code with which a launcher exits after err.
func ExitCode(err error) int {
	var coded interface{ ExitCode() int }
	switch {
	case err == nil:
		return 0
	case errors.As(err, &coded) && coded.ExitCode() > 0:
		return coded.ExitCode()
	default:
		return 1
	}
}
