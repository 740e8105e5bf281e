package timeouts

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff spaces out retries: pauses double from a millisecond up to Limit,
// with jitter so that ranks which started together drift apart.
type Backoff struct {
	Limit time.Duration
	pause time.Duration
}

// Sleep makes the next pause, and returns the error of ctx.
func (b *Backoff) Sleep(ctx context.Context) error {
	b.pause = min(max(2*b.pause, time.Millisecond), b.Limit)
	return Sleep(ctx, b.pause/2+rand.N(b.pause/2))
}
