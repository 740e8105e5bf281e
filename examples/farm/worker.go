package main

import (
	"context"

	"github.com/goc10d/goc10d/c10d"
)

const (
	serverRank = 0
	// One tag is enough, because a worker has only one task at a time.
	tag = 0
	// maxNumber bounds a task to a fraction of a second, since a worker finishes its task even if the client has left.
	maxNumber = 1_000_000_000_000_000
)

// A task asks a worker for the factors of Number, or tells it to stop.
type task struct {
	Number int64
	Stop   bool
}

// work answers tasks until the server says stop, or dies. No timeout limits the wait for a task.
func work(ctx context.Context, g *c10d.Group) error {
	for {
		t, _, err := c10d.RecvValue[task](ctx, g, serverRank, tag)
		if err != nil || t.Stop {
			return err
		}
		if err := c10d.SendValue(ctx, g, factor(t.Number), serverRank, tag); err != nil {
			return err
		}
	}
}

// factor returns the prime factors of n in ascending order.
func factor(n int64) []int64 {
	var factors []int64
	for d := int64(2); d*d <= n; d++ {
		for ; n%d == 0; n /= d {
			factors = append(factors, d)
		}
	}
	if n > 1 {
		factors = append(factors, n)
	}
	return factors
}
