// Package c10dtest tests code that uses package c10d, and backends for it.
//
// [Run] starts ranks inside a test:
//
//	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
//		x := []int{g.Rank()}
//		require.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Sum))
//		assert.Equal(t, []int{3}, x)
//	})
//
// [Suite] checks that a backend keeps the rules that package c10d states.
package c10dtest

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
)

// defaultDeadline leaves a loaded machine time, and still beats the timeout of go test.
const defaultDeadline = 2 * time.Minute

// Run calls fn on each of n ranks of the "threaded" backend, and returns once all have.
//
// Each rank gets a t of its own, whose messages start with the rank. Its FailNow
// stops that rank and ends the other ranks' calls, as does a panic. Its context
// ends then too, or else after two minutes. A rank's group is closed when fn returns.
func Run(t testing.TB, n int, fn func(t testing.TB, g *c10d.Group)) {
	t.Helper()
	RunConfig(t, c10d.Config{Size: n}, fn)
}

// RunConfig is [Run] for cfg.Size ranks that join with cfg. Without a Store or an
// InitMethod they use a memory store. A Timeout bounds each wait for a peer, and
// extends the two minutes if it is longer.
func RunConfig(t testing.TB, cfg c10d.Config, fn func(t testing.TB, g *c10d.Group)) {
	t.Helper()
	if cfg.Size < 1 {
		t.Fatalf("c10dtest: a group needs at least one rank, not %d", cfg.Size)
	}
	if cfg.Backend == "" && cfg.NewBackend == nil {
		cfg.Backend = "threaded"
	}
	if cfg.Store == nil && cfg.InitMethod == "" {
		cfg.Store = store.NewMemory()
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultDeadline)
	ctx, cancel := context.WithTimeout(t.Context(), max(cfg.Timeout, defaultDeadline))
	defer cancel()
	job := newRankGroup(ctx, t)

	var ranks sync.WaitGroup
	for rank := range cfg.Size {
		cfg := cfg
		cfg.Rank = rank
		ranks.Go(func() { runRank(job.member(fmt.Sprint("rank ", rank)), cfg, fn) })
	}
	ranks.Wait()
	job.finish()
}

func runRank(t testing.TB, cfg c10d.Config, fn func(testing.TB, *c10d.Group)) {
	ctx := t.Context()
	g, err := c10d.Init(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	// This also ends the calls that were given some other context.
	defer context.AfterFunc(ctx, func() { g.Abort(context.Cause(ctx)) })()
	defer func() {
		if err := g.Close(); err != nil {
			t.Error(err)
		}
	}()
	reportPanic(t, func() { fn(t, g) })
}

// reportPanic stops the test before anything that was deferred can disturb the other ranks.
func reportPanic(t testing.TB, fn func()) {
	defer func() {
		if r := recover(); r != nil {
			t.Fatalf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	fn()
}
