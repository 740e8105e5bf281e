package store

import (
	"context"
	"math/rand/v2"
	"time"
)

// backoff spaces out retries: pauses double from a millisecond up to limit,
// with jitter so that ranks which started together drift apart.
type backoff struct{ pause, limit time.Duration }

func (b *backoff) sleep(ctx context.Context) error {
	b.pause = min(max(2*b.pause, time.Millisecond), b.limit)
	select {
	case <-time.After(b.pause/2 + rand.N(b.pause/2)):
	case <-ctx.Done():
	}
	return ctx.Err()
}
