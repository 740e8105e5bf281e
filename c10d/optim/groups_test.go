package optim_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

func TestRanksWithUnlikeRulesAreRefused(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		whole := param("w", []float64{0}, []float64{1})
		part := whole
		part.Placement = mesh.Placement{Group: g, Length: 2}
		for i, cfg := range []optim.Config{{Shards: g}, {Stages: g, Tied: []string{"w"}}, {}} {
			_, err := optim.NewWithConfig(t.Context(), []ddp.Param{[]ddp.Param{whole, whole, part}[i]}, optim.SGD{LR: float64(g.Rank())}, cfg)
			assert.ErrorIs(t, err, c10d.ErrMismatch)
			assert.ErrorContains(t, err, "the rule SGD{LR:1 ")
		}
		_, err := optim.NewWithConfig(t.Context(), []ddp.Param{part}, optim.SGD{}, optim.Config{Shards: g})
		assert.ErrorContains(t, err, "leave Shards out")
		assert.NoError(t, g.Err())
	})
}

func TestShardsWithUnlikeRatesChangeNothing(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		w := []float64{0}
		o, err := optim.NewWithConfig(t.Context(), []ddp.Param{param("w", w, []float64{1})}, optim.SGD{LR: 1}, optim.Config{Shards: g})
		require.NoError(t, errors.Join(err, o.SetLR(float64(1+g.Rank()))))
		_, err = o.Shards()
		assert.ErrorContains(t, err, "give the parameters a Placement")
		assert.ErrorContains(t, o.Step(t.Context()), "the learning rate 2 from SetLR")
		assert.Equal(t, []float64{0}, w)
	})
}

func TestAPartIsSkippedOnlyIfAllAre(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		w := []float64{8}
		p := param("w", w, []float64{1})
		p.Placement = mesh.Placement{Group: g, Length: 2}
		o, err := optim.New([]ddp.Param{p}, optim.SGD{LR: 1, WeightDecay: 0.5})
		require.NoError(t, errors.Join(err, o.Skip("w"), o.Step(t.Context())))
		assert.Equal(t, []float64{8}, w)
		if g.Rank() == 1 {
			require.NoError(t, o.Skip("w"))
		}
		require.NoError(t, o.Step(t.Context()))
		assert.Equal(t, []float64{float64(3 + g.Rank())}, w)
	})
}

func TestAStepThatBreaksItsGroupsDoesNotPassForARefusal(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		p := param("w", []float64{0}, []float64{0})
		var err error
		p.Grad, err = tensor.New(tensor.CPU, tensor.Float64, 1)
		require.NoError(t, err)
		o, err := optim.NewWithConfig(t.Context(), []ddp.Param{p}, optim.SGD{}, optim.Config{Shards: g})
		require.NoError(t, errors.Join(err, p.Grad.Free()))
		assert.ErrorIs(t, o.Step(t.Context()), c10d.ErrAborted)
		assert.ErrorContains(t, g.Err(), "was freed")
	})
}

func TestTiesThatWouldComeApartAreRefused(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		w := []float64{0}
		tied, cfg := param("w", w, []float64{1}), optim.Config{Stages: g, Tied: []string{"w"}}
		for _, c := range []struct {
			want  string
			other ddp.Param
		}{{"stage 1 does not train", ddp.Param{Name: "w", Value: tied.Value}}, {"only one stage has", param("head", w, []float64{1})}} {
			_, err := optim.NewWithConfig(t.Context(), []ddp.Param{[]ddp.Param{tied, c.other}[g.Rank()]}, optim.SGD{}, cfg)
			assert.ErrorContains(t, err, c.want)
		}
		o, err := optim.NewWithConfig(t.Context(), []ddp.Param{tied}, optim.SGD{}, cfg)
		require.NoError(t, err)
		w[0] = float64(g.Rank())
		assert.ErrorContains(t, o.Step(t.Context()), "change it on all its stages")
	})
}
