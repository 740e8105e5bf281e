package launch

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/launcher"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// The copies repeat whatever the program did before Main, so they start where it did.
var startDir, _ = os.Getwd()

// Main runs fn as one rank of a job of processes, and exits the program.
//
// Under a launcher (c10d run, torchrun, mpirun, srun) it joins that job,
// whatever n says. Otherwise it starts n copies of this program with the same
// arguments, so code before Main runs once in the parent and once in each rank.
// Rank 0 then has the program's own standard input and output; all other output
// is labelled with its rank. No rank outlives the parent, whose exit code is
// that of the rank that failed first.
//
// Where PET_NNODES says that the job has several nodes, as under Kubeflow, each
// node's parent starts n ranks of that one job, as c10d run would.
//
// SIGINT and SIGTERM cancel fn's context, unless [WithGracefulStop] is given. They
// count once, however often they arrive, but a SIGINT more than a second later ends the rank.
//
// An error from fn is printed, and the rank exits with code 1, or with the error's own if it
// has an ExitCode() int method. An error that only reports that cancellation is not printed.
// With or without an error, the rank first finishes a background save, as [c10d.Group.Close] does.
//
// With a directory for flight records ([c10d.Config.TraceDir]), those signals
// and SIGUSR1 make the rank write its own.
//
// Main refuses to run under go test, where each copy would run the tests
// again: use [Threads] there.
func Main(n int, fn func(context.Context, *c10d.Group) error, opts ...Option) {
	s, err := newSettings(opts)
	if err == nil {
		err = runOrLaunch(n, s, func() error { return runRank(fn, s) })
	}
	exit(err)
}

// runOrLaunch calls asRank in a process that a launcher has started, and otherwise becomes the launcher.
func runOrLaunch(n int, s settings, asRank func() error) error {
	switch {
	case flag.Lookup("test.v") != nil: // testing.Testing would link package testing into every program
		return errors.New("launch.Main cannot run under go test; use launch.Threads")
	case rendezvous.Launched(os.Getenv):
		return asRank()
	}
	return runCopies(n, s)
}

func exit(err error) {
	if err != nil && !errors.Is(err, errSignalled) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
	}
	os.Exit(launcher.ExitCode(err))
}

func runCopies(n int, s settings) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program, to start its ranks: %w", err)
	}
	spec, err := launcher.SpecFromEnvironment(n)
	if err != nil {
		return err
	}
	spec.Path, spec.Args, spec.Dir = self, os.Args, startDir
	spec.Grace, spec.GraceSetting = s.grace, "launch.WithGracePeriod"
	spec.MaxRestarts = cmp.Or(s.maxRestarts, spec.MaxRestarts)
	if spec.MinRanks = s.minRanks; s.isElastic && !spec.IsElastic() {
		spec.MinRanks = 1
	}
	spec.RankZeroDirect = true
	return launcher.Run(context.Background(), spec)
}

// errSignalled marks an error that says no more than the signal did, which the launcher reports once for all ranks.
var errSignalled = errors.New("stopped by a signal")

func runRank(fn func(context.Context, *c10d.Group) error, s settings) error {
	stopped := notifyStop()
	err := joinAndRun(stopped, fn, s)
	// A peer may have had the job's signal a moment before this rank.
	if isEffect(err) && !errors.Is(err, errBackground) && timeouts.Sleep(stopped, timeouts.RootCause) != nil {
		return errors.Join(errSignalled, err)
	}
	return err
}

// joinAndRun lets a signal end Init in any case: there is nothing to save yet,
// and a peer may have died of that signal before it could handle it.
func joinAndRun(stopped context.Context, fn func(context.Context, *c10d.Group) error, s settings) error {
	g, err := c10d.Init(stopped, s.config)
	if err != nil {
		return err
	}
	ctx := stopped
	if s.gracefulStop {
		ctx = context.Background()
		supervise.CatchSIGPIPE() // the reader of our output may have the signal before we do
	}
	stopDumps := dumpOnSignals(stopped, g)
	err = finishBackground(g, fn(ctx, g))
	stopDumps()
	if err != nil {
		// No Close: it may wait for peers, and they must not exit before the cause does.
		g.Abort(err)
		return err
	}
	return g.Close()
}

var errBackground = errors.New("work in the background is lost")

// finishBackground lets a pending save end before the rank aborts, as the last checkpoint matters most to a job that fails.
// It adds only the text of a failure to the rank's own error, whose kind says which rank was the cause.
func finishBackground(g *c10d.Group, own error) error {
	err := groupext.Of(g).Finish()
	switch {
	case err == nil:
		return own
	case own == nil:
		return fmt.Errorf("%w: %w", errBackground, err)
	}
	return fmt.Errorf("%w; and %w: %s", own, errBackground, err.Error())
}
