package inspect

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// ErrEnded says that no rank is left. A job that restarts, or changes its members, comes back.
var ErrEnded = errors.New("the job has ended")

// A Watcher follows a job through its restarts and generations. It serves one goroutine.
type Watcher struct {
	client   *Client
	interval time.Duration
	last     Sample
}

// Watch returns a watcher that leaves the interval between two samples.
func Watch(job Job, interval time.Duration) *Watcher {
	return &Watcher{client: job.Connect(), interval: interval}
}

// Next waits for the interval, and reports on it. It may be called again after [ErrEnded].
func (w *Watcher) Next(ctx context.Context) (Report, error) {
	for {
		if w.last == nil {
			w.last = w.client.Sample(ctx)
		}
		if err := timeouts.Sleep(ctx, w.interval); err != nil {
			return Report{}, err
		}
		before := w.last
		w.last = w.client.Sample(ctx)
		if next, ok := w.client.Successor(ctx); ok {
			w.client.Close()
			w.client, w.last = next.Connect(), nil
			continue
		}
		if !slices.ContainsFunc(w.last, func(r Reading) bool { return r.Absence != Gone && r.Absence != Unreachable }) {
			return Report{}, ErrEnded
		}
		return w.client.Job.Compare(before, w.last), ctx.Err()
	}
}

// MayReturn reports whether a job that has ended may have a successor.
func (w *Watcher) MayReturn() bool { return w.client.Job.run != noRun }

// Close ends the connections to the ranks.
func (w *Watcher) Close() { w.client.Close() }
