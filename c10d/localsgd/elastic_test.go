package localsgd_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// One of two members is lost in the middle of a round, and a newcomer with other weights takes its place.
func TestAnElasticJobEndsAsAnUndisturbedOne(t *testing.T) {
	const rounds, lostInRound = 6, 3
	cfg := localsgd.Config{Every: 4, Outer: diloco}
	update := func(weights []float64, round int64, rank int) {
		weights[0] += 0.1 * (float64(round) + float64(rank) - weights[0])
	}
	var want float64
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		weights := []float64{1}
		a := must(localsgd.New(t.Context(), g, moduleOf(weights), cfg))
		for step := range rounds * cfg.Every {
			update(weights, int64(step/cfg.Every), g.Rank())
			require.NoError(t, a.Step(t.Context()))
		}
		if g.Rank() == 0 {
			want = weights[0]
		}
	})

	server := store.Serve(must(net.Listen("tcp", "127.0.0.1:0")))
	defer server.Close()
	member := func(weights []float64, isLost bool) error {
		ctx, cancel := context.WithTimeout(t.Context(), proctest.Timeout)
		defer cancel()
		client := must(store.Dial(ctx, server.Addr().String()))
		defer client.Close()
		a := must(localsgd.Prepare(moduleOf(weights), cfg))
		defer a.Close()
		state := &elastic.State{Tensors: func() (map[string]tensor.Tensor, error) { return a.State(), nil }}
		job := elastic.Config{
			Min: 2, Max: 2, Silence: time.Minute, Registry: elastic.StoreRegistry(client, "job"), Group: c10d.Config{Backend: "shm"}, Leave: make(chan struct{}),
		}
		return elastic.Run(ctx, job, state, func(ctx context.Context, g *elastic.Generation) error {
			if err := a.Start(ctx, g.Group); err != nil {
				return err
			}
			for ; state.Step < rounds; state.Step++ {
				if err := g.CheckMembers(ctx); err != nil {
					return err
				}
				for step := range cfg.Every {
					if isLost && state.Step == lostInRound && step == 2 {
						cancel()
						return ctx.Err()
					}
					update(weights, state.Step, g.Rank())
					if err := a.Step(ctx); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	survivor, newcomer := []float64{1}, []float64{-50}
	var members sync.WaitGroup
	members.Go(func() { assert.NoError(t, member(survivor, false)) })
	assert.ErrorIs(t, member([]float64{1}, true), context.Canceled)
	assert.NoError(t, member(newcomer, false))
	members.Wait()
	assert.Equal(t, []float64{want, want}, []float64{survivor[0], newcomer[0]})
}
