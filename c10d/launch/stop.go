package launch

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// signalled is global because a signal is sent to the whole process.
var signalled atomic.Bool

// StopRequested reports whether any rank of g has had SIGTERM or SIGINT under [Main].
// It is collective, one small all-reduce, so all ranks get the same answer at the
// same step. Use it with [WithGracefulStop]:
//
//	if stop, err := launch.StopRequested(ctx, g); stop || err != nil {
//		return errors.Join(err, checkpoint.Save(ctx, g, path, state, nil))
//	}
func StopRequested(ctx context.Context, g *c10d.Group) (bool, error) {
	if g == nil {
		return false, fmt.Errorf("launch: StopRequested: %w: the group is nil", c10d.ErrInvalid)
	}
	requested, err := agree.Any(ctx, g, signalled.Load())
	if err != nil {
		return false, fmt.Errorf("launch: StopRequested: %w", err)
	}
	return requested, nil
}

// notifyStop returns a context that the first SIGTERM or SIGINT cancels. It handles
// them until the process exits, because one request often arrives several times:
// from the scheduler, from this node's launcher, and by way of another node's.
func notifyStop() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		first := time.Now()
		supervise.CatchSIGPIPE()
		signalled.Store(true)
		cancel()
		for sig := range signals {
			if sig == os.Interrupt && time.Since(first) > timeouts.SameRequest {
				os.Exit((&supervise.SignalError{Signal: syscall.SIGINT}).ExitCode()) // Ctrl-C again
			}
		}
	}()
	return ctx
}
