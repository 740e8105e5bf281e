package fsdp_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// microbatches makes forward and backward passes through the first two units.
func microbatches(t testing.TB, m *fsdp.Model, count int) (err error) {
	for range count {
		err = errors.Join(err, m.Forward(t.Context(), 0, look), m.Forward(t.Context(), 1, look),
			m.Backward(t.Context(), 1, ones), m.Backward(t.Context(), 0, ones))
	}
	return err
}

func collectivesDuring(t testing.TB, g *c10d.Group, run func() error) (count int) {
	before := g.Stats()
	require.NoError(t, run())
	for kind, op := range g.Stats().ByKind {
		count += int(op.Calls - before.ByKind[kind].Calls)
	}
	return count
}

func TestMicrobatchesInsideNoSyncCostNoFurtherCollective(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		x := shardtest.Start(t, g, shardtest.New, plain(fsdp.Config{}, vectors{{0, 0}, {}, {10, 10}}))
		m := x.Model
		assert.Equal(t, 11, collectivesDuring(t, g, func() error { return errors.Join(microbatches(t, m, 1), m.Step(t.Context())) }))
		assert.Equal(t, 10, collectivesDuring(t, g, func() error {
			return errors.Join(m.NoSync(func() error { return microbatches(t, m, 6+4*g.Rank()) }), m.Step(t.Context()))
		}))
		assert.Equal(t, vectors{{-9, -9}, {}, {1, 1}}, x.Values())
	})
}

func TestSumsFromNoSyncTravelWithTheNextPass(t *testing.T) {
	withAndWithoutPrefetching(t, 3, func(t testing.TB, g *c10d.Group, x *shardtest.Trainer) {
		three := func() error { return microbatches(t, x.Model, 2+g.Rank()) } // on average
		for range 2 {
			require.NoError(t, errors.Join(microbatches(t, x.Model, 1), x.Model.NoSync(three), x.Model.Backward(t.Context(), 0, ones), x.Model.NoSync(three)))
			require.NoError(t, x.Model.Step(t.Context()))
		}
		assert.Equal(t, vectors{{-16, -16}, {}, {-4, -4}, {}, {20, 20}}, x.Values())
	})
}

func TestMisuseOfNoSyncIsNamed(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, m := t.Context(), threeUnits(t, g).Model
		assert.ErrorIs(t, m.NoSync(nil), c10d.ErrInvalid)
		assert.ErrorContains(t, m.NoSync(func() error { return m.Step(ctx) }), "inside NoSync")
		assert.ErrorContains(t, m.NoSync(m.Close), "inside NoSync")
		require.NoError(t, m.Forward(ctx, 0, func([]tensor.Tensor) error {
			assert.ErrorIs(t, m.NoSync(func() error { return nil }), c10d.ErrInvalid)
			return nil
		}))
		pass := func() error { return m.Backward(ctx, 0, ones) }
		if g.Rank() == 0 {
			assert.ErrorContains(t, pass(), "inside NoSync")
		} else {
			assert.ErrorIs(t, m.NoSync(pass), c10d.ErrMismatch)
		}
		assert.ErrorContains(t, m.NoSync(func() error {
			require.NoError(t, errors.Join(pass(), g.Barrier(ctx)))
			m.State()
			return pass()
		}), "State was used inside NoSync")
	})
}
