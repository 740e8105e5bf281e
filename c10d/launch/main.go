package launch

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/launcher"
	"github.com/goc10d/goc10d/internal/rendezvous"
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
// SIGINT and SIGTERM cancel fn's context. An error from fn is printed, and the
// rank exits with code 1, or with the error's own if it has an ExitCode() int method.
// An error that only reports that cancellation is not printed.
//
// With a directory for flight records ([c10d.Config.TraceDir]), those signals
// and SIGUSR1 make the rank write its own.
//
// Main refuses to run under go test, where each copy would run the tests
// again: use [Threads] there.
func Main(n int, fn func(context.Context, *c10d.Group) error, opts ...Option) {
	s, err := newSettings(opts)
	switch {
	case err != nil:
	case flag.Lookup("test.v") != nil: // testing.Testing would link package testing into every program
		err = errors.New("launch.Main cannot run under go test; use launch.Threads")
	case rendezvous.Launched(os.Getenv):
		err = runRank(fn, s.config)
	default:
		err = runCopies(n)
	}
	if err != nil && !errors.Is(err, errSignalled) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
	}
	os.Exit(launcher.ExitCode(err))
}

func runCopies(n int) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program, to start its ranks: %w", err)
	}
	return launcher.Run(context.Background(), launcher.Spec{
		Path: self, Args: os.Args, Dir: startDir,
		Ranks: n, Nodes: 1, Output: launcher.RankZeroDirect,
	})
}

// errSignalled marks an error that says no more than the signal did, which the launcher reports once for all ranks.
var errSignalled = errors.New("stopped by a signal")

func runRank(fn func(context.Context, *c10d.Group) error, cfg c10d.Config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends a rank that ignores its context

	err := joinAndRun(ctx, fn, cfg)
	// A peer may have had the job's signal a moment before this rank.
	if isEffect(err) && timeouts.Sleep(ctx, timeouts.RootCause) != nil {
		return errors.Join(errSignalled, err)
	}
	return err
}

func joinAndRun(ctx context.Context, fn func(context.Context, *c10d.Group) error, cfg c10d.Config) error {
	g, err := c10d.Init(ctx, cfg)
	if err != nil {
		return err
	}
	stopDumps := dumpOnSignals(ctx, g)
	err = fn(ctx, g)
	stopDumps()
	if err != nil {
		// No Close: it may wait for peers, and they must not exit before the cause does.
		g.Abort(err)
		return err
	}
	return g.Close()
}
