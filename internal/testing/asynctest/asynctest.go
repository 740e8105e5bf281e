// Package asynctest has deadlines and concurrent ranks for tests that need no group.
package asynctest

import (
	"context"
	"sync"
	"testing"
	"time"
)

// Within returns a context that ends after d, or with the test.
func Within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Together runs n ranks at once and returns their errors.
func Together(n int, rank func(int) error) []error {
	errs := make([]error, n)
	var ranks sync.WaitGroup
	for i := range n {
		ranks.Go(func() { errs[i] = rank(i) })
	}
	ranks.Wait()
	return errs
}
