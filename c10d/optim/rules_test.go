package optim_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

func byName(rules map[string]optim.Rule) func(string) optim.Rule {
	return func(name string) optim.Rule { return rules[name] }
}

func TestRulesByNameShareOneNormAndOneSchedule(t *testing.T) {
	own, slow, signs := []float64{0}, []float64{0}, []float64{8}
	o, err := optim.NewWithConfig(t.Context(), []ddp.Param{
		param("own", own, []float64{2}), param("slow", slow, []float64{4}), param("signs", signs, []float64{4}),
	}, optim.SGD{LR: 1}, optim.Config{
		MaxNorm: 3, RuleFor: byName(map[string]optim.Rule{"slow": optim.SGD{LR: 0.25}, "signs": lion(0.5, 0.9, 0.99, 1)}),
	})
	require.NoError(t, errors.Join(err, o.Step(t.Context())))
	assert.Equal(t, optim.Stats{GradNorm: 6}, o.Stats())
	assert.InDeltaSlice(t, []float64{-1, -0.5, 3.5}, slices.Concat(own, slow, signs), 1e-5)
	require.NoError(t, errors.Join(o.SetLR(0.5), o.Step(t.Context())))
	assert.InDeltaSlice(t, []float64{-1.5, -0.75, 3.5*0.75 - 0.25}, slices.Concat(own, slow, signs), 1e-5)
	assert.Equal(t, []string{"own.scheduled_lr", "signs.exp_avg", "signs.scheduled_lr", "signs.step", "slow.scheduled_lr"},
		slices.Sorted(maps.Keys(o.State())))
}

func TestARateCannotScaleWithoutTheOptimisersOwn(t *testing.T) {
	w := []float64{0}
	o, err := optim.NewWithConfig(t.Context(), []ddp.Param{param("w", w, []float64{1})}, optim.SGD{},
		optim.Config{RuleFor: byName(map[string]optim.Rule{"w": optim.SGD{LR: 2}})})
	require.NoError(t, err)
	assert.ErrorContains(t, o.SetLR(1), "own rule has no LR")
	require.NoError(t, o.Step(t.Context()))
	require.NoError(t, tensor.Copy(o.State()["w.scheduled_lr"], tensor.Of([]float64{1})))
	assert.ErrorContains(t, o.Step(t.Context()), "the rate that was loaded cannot scale")
	assert.Equal(t, []float64{-2}, w)
}

func TestBadRulesByNameAreNamed(t *testing.T) {
	with := func(update func(optim.Elements), state ...string) optim.Rule {
		return optim.Elementwise{LR: 1, State: state, Update: update}
	}
	idle, calls := func(optim.Elements) {}, 0.0
	for _, c := range []struct {
		want string
		rule optim.Rule
	}{
		{`RuleFor("v"): LR is -1`, optim.SGD{LR: -1}},
		{"would never change", optim.AdamW{WeightDecay: 0.1}},
		{`"v" is tied to "w"`, optim.SGD{LR: 2}},
		{"needs an Update", with(nil)},
		{"have no dot", with(idle, "a.b")},
		{"non-empty", with(idle, "")},
		{`"step", which is taken`, with(idle, "step")},
		{`"master", which is taken`, with(idle, "master")},
		{`"m", which is taken`, with(idle, "m", "m")},
		{"cut differently", with(func(e optim.Elements) { e.Value[0] -= slices.Max(e.Grad) })},
		{"keep all that changes in State", with(func(e optim.Elements) {
			for i := range e.Value {
				calls++
				e.Value[i] -= calls
			}
		})},
	} {
		w, grad := []float64{0}, []float64{0}
		_, err := optim.NewWithConfig(t.Context(), []ddp.Param{param("w", w, grad), param("v", w, grad)}, optim.SGD{LR: 1},
			optim.Config{RuleFor: byName(map[string]optim.Rule{"v": c.rule})})
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestShardsCompareTheirRulesByName(t *testing.T) {
	for _, rules := range [][2]optim.Rule{
		{nil, optim.SGD{LR: 2}}, {optim.SGD{LR: 3}, optim.SGD{LR: 2}}, {lion(1, 0.9, 0.99, 0), lion(1, 0.9, 0.98, 0)},
	} {
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			form := func(rule optim.Rule) error {
				_, err := optim.NewWithConfig(t.Context(), []ddp.Param{param("w", []float64{0}, []float64{0})}, optim.SGD{LR: 1},
					optim.Config{Shards: g, RuleFor: byName(map[string]optim.Rule{"w": rule})})
				return err
			}
			err := form(rules[g.Rank()])
			assert.ErrorIs(t, err, c10d.ErrMismatch)
			assert.ErrorContains(t, err, `for "w"`)
			assert.NoError(t, form(rules[1]))
		})
	}
}
