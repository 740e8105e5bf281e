//go:build cgo && linux

package c10d_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

func onLocalBackends(t *testing.T, size int, body func(testing.TB, *c10d.Group)) {
	for _, backend := range []string{"threaded", "shm"} {
		t.Run(backend, func(t *testing.T) { c10dtest.RunConfig(t, c10d.Config{Backend: backend, Size: size}, body) })
	}
}

// Rank 0 first waits for each call at once, after which its calls are left to a Wait.
func TestAWorkThatNobodyWaitsForCompletes(t *testing.T) {
	for name, start := range map[string]func(context.Context, *c10d.Group) *c10d.Work{
		"collective": func(ctx context.Context, g *c10d.Group) *c10d.Work { return g.AllReduceAsync(ctx, floats(1), c10d.Sum) },
		"transfer": func(ctx context.Context, g *c10d.Group) *c10d.Work {
			if g.Rank() == 0 {
				return g.RecvAsync(ctx, floats(1), 1, 0)
			}
			return g.SendAsync(ctx, floats(1), 0, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			peerIsDone := make(chan struct{})
			onLocalBackends(t, 2, func(t testing.TB, g *c10d.Group) {
				for waited := range 50 {
					for range waited {
						require.NoError(t, start(t.Context(), g).Wait())
					}
					work := start(t.Context(), g)
					if g.Rank() == 0 {
						<-peerIsDone
					}
					assert.NoError(t, work.Wait())
					if g.Rank() == 1 {
						peerIsDone <- struct{}{}
					}
				}
			})
		})
	}
}

func TestBlockingTransfersAllocateNothing(t *testing.T) {
	c10dtest.RunConfig(t, c10d.Config{Backend: "shm", Size: 2}, func(t testing.TB, g *c10d.Group) {
		const runs = 500
		ctx, peer, in, out := t.Context(), 1-g.Rank(), floats(1001), floats(1001)
		var errs [3]error
		round := func() {
			for sender := range 2 {
				if sender == g.Rank() {
					errs[0] = g.Send(ctx, out, peer, 0)
				} else {
					_, errs[1] = g.Recv(ctx, in, peer, 0)
				}
			}
			errs[2] = g.SendRecv(ctx, in, peer, out, peer, 0)
		}
		if g.Rank() == 0 {
			assert.Zero(t, testing.AllocsPerRun(runs, round))
		}
		for range g.Rank() * (runs + 1) {
			round()
		}
		assert.Zero(t, errs)
	})
}

// The receives come in the opposite order, so that a search through a list would take hours.
func TestAsManyTransfersAsAllowedFindTheirMatch(t *testing.T) {
	onLocalBackends(t, 2, func(t testing.TB, g *c10d.Group) {
		values, works := make([]int, maxPending), make([]*c10d.Work, maxPending)
		for i := range works {
			if tag := maxPending - 1 - i; g.Rank() == 0 {
				values[i] = i
				works[i] = g.SendAsync(t.Context(), tensor.Of(values[i:i+1]), 1, i)
			} else {
				works[i] = g.RecvAsync(t.Context(), tensor.Of(values[tag:tag+1]), 0, tag)
			}
		}
		require.NoError(t, c10d.WaitAll(works...))
		for i, value := range values {
			if value != i {
				require.Equal(t, i, value)
			}
		}
	})
}

// Each goroutine has a tag of its own, and the ranks choose among the forms independently.
func TestGoroutinesTakeTurnsAtDriving(t *testing.T) {
	onLocalBackends(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, peer := t.Context(), 1-g.Rank()
		var goroutines sync.WaitGroup
		for tag := range 4 {
			goroutines.Go(func() {
				for round := range 200 {
					in, out := make([]int, 1+round*round*tag/8), make([]int, 1+round*round*tag/8)
					out[len(out)-1] = round + tag
					dst, src := tensor.Of(in), tensor.Of(out)
					switch rand.IntN(3) {
					case 0:
						assert.NoError(t, g.SendRecv(ctx, dst, peer, src, peer, tag))
					case 1:
						assert.NoError(t, c10d.WaitAll(g.SendAsync(ctx, src, peer, tag), g.RecvAsync(ctx, dst, peer, tag)))
					default:
						receive := g.RecvAsync(ctx, dst, c10d.AnySource, tag)
						assert.NoError(t, g.Send(ctx, src, peer, tag))
						<-receive.Done()
					}
					assert.Equal(t, round+tag, in[len(in)-1])
				}
			})
		}
		goroutines.Wait()
	})
}
