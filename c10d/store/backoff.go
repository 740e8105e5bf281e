package store

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// backoff spaces out retries: pauses double from a millisecond up to limit,
// with jitter so that ranks which started together drift apart.
type backoff struct{ pause, limit time.Duration }

func (b *backoff) sleep(ctx context.Context) error {
	b.pause = min(max(2*b.pause, time.Millisecond), b.limit)
	return timeouts.Sleep(ctx, b.pause/2+rand.N(b.pause/2))
}
