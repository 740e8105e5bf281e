// Package launcher is the launcher behind launch.Main and c10d run. It serves the
// job's store, finds the launchers of the other nodes, gives each rank the
// variables that torchrun would, and leaves the processes to package supervise.
package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/rendezvous"
)

const (
	// DefaultGrace is the time that ranks get to stop before they are killed.
	DefaultGrace = 10 * time.Second
	// DefaultNodeTimeout is the time that a launcher waits for those of the other nodes.
	DefaultNodeTimeout = 10 * time.Minute

	maxRanksPerNode = 1024
	maxNodes        = 4096
)

// Output says how the ranks' output reaches the launcher's.
type Output int

const (
	// Labelled writes whole lines, each behind its rank.
	Labelled Output = iota
	// RankZeroDirect is like Labelled, but rank 0 has the launcher's own standard output.
	RankZeroDirect
	// Unlabelled writes whole lines as they are.
	Unlabelled
)

// A Spec describes one node's part of a job.
type Spec struct {
	Path string
	Args []string // from Args[0] on
	Dir  string

	Ranks    int // on this node
	Nodes    int
	NodeRank int

	MasterAddr string // one node: loopback if empty
	MasterPort int    // if 0, a free port on one node and torchrun's default on several
	RunID      string // if empty, node 0 makes one up

	MaxRestarts int
	// NoToken leaves the store open. Otherwise it asks for C10D_TOKEN, or on one node for a token made up.
	NoToken bool
	token   string

	Output      Output
	Grace       time.Duration // DefaultGrace if 0
	NodeTimeout time.Duration // DefaultNodeTimeout if 0
}

func (s Spec) validate() error {
	switch {
	case s.Ranks < 1 || s.Ranks > maxRanksPerNode:
		return fmt.Errorf("a node runs 1 to %d ranks, not %d", maxRanksPerNode, s.Ranks)
	case s.Nodes < 1 || s.Nodes > maxNodes:
		return fmt.Errorf("--nnodes must be 1 to %d, not %d", maxNodes, s.Nodes)
	case s.NodeRank < 0 || s.NodeRank >= s.Nodes:
		return fmt.Errorf("--node-rank must be 0 to %d with --nnodes %d, not %d", s.Nodes-1, s.Nodes, s.NodeRank)
	case s.Nodes > 1 && s.MasterAddr == "":
		return errors.New("a job of several nodes needs --master-addr, the address of node 0")
	case s.MasterPort < 0 || s.MasterPort > 65535:
		return fmt.Errorf("--master-port must be 0 to 65535, not %d", s.MasterPort)
	case s.MaxRestarts < 0:
		return fmt.Errorf("--max-restarts must be 0 or more, not %d", s.MaxRestarts)
	case s.Grace < 0 || s.NodeTimeout < 0:
		return errors.New("--grace-period and --node-timeout cannot be negative")
	}
	return nil
}

// Run runs this node's ranks to their end. Pass its result to [ExitCode].
func Run(ctx context.Context, spec Spec) error {
	if err := spec.validate(); err != nil {
		return err
	}
	spec.MasterAddr = cmp.Or(spec.MasterAddr, loopback)
	spec.Grace = cmp.Or(spec.Grace, DefaultGrace)
	spec.NodeTimeout = cmp.Or(spec.NodeTimeout, DefaultNodeTimeout)
	if spec.Nodes > 1 {
		spec.MasterPort = cmp.Or(spec.MasterPort, defaultPort)
	}
	spec.token = spec.chooseToken()

	if spec.NodeRank == 0 {
		server, port, err := serveStore(ctx, spec)
		if err != nil {
			return err
		}
		defer server.Close() //nolint:errcheck // the job's outcome is decided by then
		spec.MasterPort = port
	}
	if spec.Nodes > 1 {
		return runAmongNodes(ctx, spec)
	}
	return runAlone(ctx, spec, placement{runID: cmp.Or(spec.RunID, rand.Text()), worldSize: spec.Ranks})
}

// chooseToken makes none up for several nodes, which have no safe way to share it.
func (s Spec) chooseToken() string {
	given := rendezvous.CleanToken(os.Getenv(rendezvous.TokenVariable))
	switch {
	case s.NoToken:
		return ""
	case given == "" && s.Nodes == 1:
		return rendezvous.NewToken()
	}
	return given
}

// A placement is what a node must learn from the others before it starts its ranks.
type placement struct {
	runID     string
	firstRank int
	worldSize int
	restarts  int // so far; the ranks put it in their keys, so each attempt has its own
}

func runRanks(ctx context.Context, spec Spec, place placement) error {
	ranks := make([]supervise.Rank, spec.Ranks)
	for local := range ranks {
		number := place.firstRank + local
		ranks[local] = supervise.Rank{
			Number: number,
			Env:    environment(spec, place, local),
			Stdin:  number == 0,
			Stdout: number == 0 && spec.Output == RankZeroDirect,
		}
		if spec.Output != Unlabelled {
			ranks[local].Label = fmt.Sprintf("[rank %d] ", number)
		}
	}
	return supervise.Run(ctx, supervise.Node{
		Path: spec.Path, Args: spec.Args, Dir: spec.Dir, Ranks: ranks,
		Grace: spec.Grace, BlamesPeer: blamesPeer,
	})
}

// blamesPeer goes by text, as that is all that survives log.Fatal, go run and shell scripts.
func blamesPeer(lastLine string) bool {
	return strings.Contains(lastLine, fault.ErrPeerLost.Error()) || strings.Contains(lastLine, fault.ErrAborted.Error())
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
