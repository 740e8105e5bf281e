package fsdp_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// Two ranks each own one of two weights, and borrow both for a backward pass.
func ExampleNew() {
	err := launch.Threads(context.Background(), 2, func(ctx context.Context, g *c10d.Group) error {
		layer := fsdp.Unit{Params: []fsdp.Param{{Name: "w", DType: tensor.Float32, Shape: []int{2}}}}
		m, err := fsdp.New(ctx, g, []fsdp.Unit{layer}, optim.SGD{LR: 1}, fsdp.Config{})
		if err != nil {
			return err
		}
		defer m.Close()
		if err := m.Backward(ctx, 0, func(_, grads []tensor.Tensor) error {
			return tensor.Copy(grads[0], tensor.Of([]float32{1, float32(4 * g.Rank())}))
		}); err != nil {
			return err
		}
		if err := m.Step(ctx); err != nil {
			return err
		}
		return m.Forward(ctx, 0, func(values []tensor.Tensor) error {
			w, err := tensor.Data[float32](values[0])
			if g.Rank() == 0 {
				fmt.Println(w, m.State()["w"].Tensor)
			}
			return err
		})
	})
	fmt.Println(err)
	// Output:
	// [-1 -2] float32[1] on cpu
	// <nil>
}

func look([]tensor.Tensor) error { return nil }

func ones(_, grads []tensor.Tensor) error {
	return tensor.Convert(grads[0], tensor.Of([]float64{1, 1}))
}

func threeUnits(t testing.TB, g *c10d.Group) *shardtest.Trainer {
	return threeUnitsOn(t, g, tensor.CPU)
}

func threeUnitsOn(t testing.TB, g *c10d.Group, device tensor.Device) *shardtest.Trainer {
	return shardtest.Start(t, g, shardtest.New, plain(fsdp.Config{Device: device}, vectors{{0, 0}, {}, {10, 10}, {}, {20, 20}}))
}

// withAndWithoutPrefetching uses the fact that shards on the CPUs of one host fetch nothing early.
func withAndWithoutPrefetching(t *testing.T, ranks int, test func(testing.TB, *c10d.Group, *shardtest.Trainer)) {
	c10dtest.Run(t, ranks, func(t testing.TB, g *c10d.Group) {
		for _, device := range []tensor.Device{tensor.CPU, tensor.Virtual(g.Rank())} {
			test(t, g, threeUnitsOn(t, g, device))
		}
	})
}

func TestUnitsInDifferentOrdersAreAMismatch(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, x := t.Context(), threeUnits(t, g)
		m := x.Model
		err := m.Backward(ctx, g.Rank(), ones)
		assert.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, "rank 0 has called Backward of unit 0")
		if g.Rank() == 0 {
			assert.ErrorIs(t, m.Step(ctx), c10d.ErrMismatch)
			assert.ErrorIs(t, m.Forward(ctx, 3, look), c10d.ErrInvalid)
		} else {
			assert.ErrorIs(t, m.Forward(ctx, 0, look), c10d.ErrMismatch)
			assert.ErrorIs(t, m.Forward(ctx, 0, look), c10d.ErrMismatch)
		}
		require.NoError(t, m.Forward(ctx, 0, func([]tensor.Tensor) error {
			assert.ErrorIs(t, m.Forward(ctx, 1, look), c10d.ErrInvalid)
			return nil
		}))
		require.NoError(t, m.Step(ctx))
		assert.Equal(t, vectors{{0, 0}, {}, {10, 10}, {}, {20, 20}}, x.Values())
	})
}

func TestAnyOrderGetsCurrentValuesAndAccumulates(t *testing.T) {
	withAndWithoutPrefetching(t, 2, func(t testing.TB, g *c10d.Group, x *shardtest.Trainer) {
		ctx, m, want := t.Context(), x.Model, []float64{0, 10, 20}
		for _, order := range [][]int{{0, 1, 2, 2, 1, 0}, {0, 1, 2, 2, 1, 0}, {0, 1, 0, 0}, {2, 0}, {2, 0}, {}, {1}} {
			passes := make([]float64, len(want))
			for i, unit := range order {
				if unit == 0 && i == 1 && g.Rank() == 1 { // while that unit may be on its way
					require.NoError(t, tensor.Copy(m.State()["0"].Tensor, tensor.Of([]float64{-7})))
				}
				if unit == 0 && i == 1 {
					want[0] = -7
				}
				short, cancel := context.WithCancel(ctx)
				require.NoError(t, m.Backward(short, unit, func(values, grads []tensor.Tensor) error {
					assert.Equal(t, want[unit], shardtest.Floats(t, values[0])[1])
					assert.Equal(t, []float64{0, 0}, shardtest.Floats(t, grads[0]))
					return ones(values, grads)
				}))
				cancel()
				passes[unit]++
			}
			require.NoError(t, m.Step(ctx))
			for unit := range want {
				want[unit] -= passes[unit]
			}
		}
	})
}

func TestAFailingPassFreesThePeers(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		err := threeUnits(t, g).Model.Backward(t.Context(), 2, func(_, _ []tensor.Tensor) error {
			return []error{nil, errors.New("bad batch"), nil}[g.Rank()]
		})
		assert.ErrorContains(t, err, "bad batch")
	})
}

func TestBFloat16OnTheWireLeavesTheShardsExact(t *testing.T) {
	const fine = 1 + 0x1p-12 // bfloat16 rounds it to 1
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		wrapped := shardtest.Start(t, g, shardtest.Wrap, plain(fsdp.Config{Wire: tensor.BFloat16}, vectors{{fine, fine}}))
		require.NoError(t, wrapped.Step(vectors{{2 * fine, 2 * fine}}))
		assert.Equal(t, vectors{{fine - 2, fine - 2}}, wrapped.Values())

		x := shardtest.Start(t, g, shardtest.New, plain(fsdp.Config{Wire: tensor.BFloat16}, vectors{{fine, fine}, {}, {1}}))
		require.NoError(t, x.Step(vectors{{2 * fine, 2 * fine}, {}, {1}}))
		assert.Equal(t, vectors{{-1, -1}, {}, {0}}, x.Values())
		assert.Equal(t, []float64{fine - 2}, shardtest.Floats(t, x.State()["0"].Tensor))
	})
}

func TestWrapKeepsTiesLayoutsFrozenParametersAndBuffers(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		r := float32(g.Rank())
		w, grad, frozen, mean := []float32{r, 1, 2, 3, 4, 5}, []float32{1, 2, 3, 4, 5, 6}, []int8{int8(g.Rank())}, []float32{r}
		matrix := func(data []float32) tensor.Tensor { return must(tensor.Of(data).Reshape(2, 3)) }
		m := must(fsdp.Wrap(t.Context(), g, ddp.Module{
			Params: []ddp.Param{
				{Name: "out", Value: must(matrix(w).Transpose(0, 1)), Grad: must(matrix(grad).Transpose(0, 1))},
				{Name: "in", Value: matrix(w), Grad: matrix(grad)}, {Name: "frozen", Value: tensor.Of(frozen)},
			},
			Buffers: []ddp.Buffer{{Name: "mean", Value: tensor.Of(mean)}},
		}, optim.SGD{LR: 1, Momentum: 0.5}, fsdp.Config{}))
		mean[0] = 5 + r
		require.NoError(t, m.Step(t.Context()))
		assert.Equal(t, []any{[]float32{-1, -1, -1, -1, -1, -1}, []int8{0}, []float32{5}}, []any{w, frozen, mean})
		assert.Len(t, m.State(), 6)
		assert.ErrorIs(t, m.Forward(t.Context(), 0, look), c10d.ErrInvalid)
		require.NoError(t, errors.Join(m.Close(), m.Close()))
		assert.ErrorIs(t, m.Step(t.Context()), c10d.ErrClosed)
		assert.ErrorIs(t, m.SetLR(1), c10d.ErrClosed)
	})
}

func TestOneRanksBadArgumentsReachTheWholeMeshAndChangeNothing(t *testing.T) {
	type arguments struct {
		param fsdp.Param
		rule  optim.Rule
		cfg   fsdp.Config
	}
	c10dtest.Run(t, 8, func(t testing.TB, g *c10d.Group) {
		groups := groupsOf(t, g, "stages", "replicas", "shards")
		for _, c := range []struct {
			want  string
			ranks int // the last so many are spoilt
			spoil func(*arguments)
		}{
			{"float32[5]", 1, func(a *arguments) { a.param.Shape = []int{5} }},
			{`"v"`, 1, func(a *arguments) { a.param.Name = "v" }},
			{"optim.Adam", 1, func(a *arguments) { a.rule = optim.Adam{} }},
			{"can only be bfloat16", 1, func(a *arguments) { a.cfg.Wire = tensor.Float16 }},
			{"NoDecay true", 1, func(a *arguments) { a.cfg.NoDecay = func(string) bool { return true } }},
			{"bfloat16", 1, func(a *arguments) { a.cfg.Compute = tensor.Float16 }},
			{"Compute", 1, func(a *arguments) { a.cfg.Compute = tensor.BFloat16 }},
			{`for "w"`, 2, func(a *arguments) { a.cfg.RuleFor = func(string) optim.Rule { return optim.SGD{LR: 2} } }},
			{"LR is -1", 4, func(a *arguments) { a.rule = optim.SGD{LR: -1} }},
			{"MaxNorm 1", 4, func(a *arguments) { a.cfg.MaxNorm = 1 }},
			{`"w" as float32[`, 4, func(a *arguments) { a.param.Shape = []int{3} }},
			{`no stage trains a parameter "x"`, 8, func(a *arguments) { a.cfg.Tied = []string{"w", "x"} }},
		} {
			a := arguments{fsdp.Param{Name: "w", DType: tensor.Float32, Shape: []int{4}}, optim.SGD{}, fsdp.Config{Stages: groups[0], Replicas: groups[1], Tied: []string{"w"}}}
			if g.Rank() >= g.Size()-c.ranks {
				c.spoil(&a)
			}
			_, err := fsdp.New(t.Context(), groups[2], []fsdp.Unit{{Params: []fsdp.Param{a.param}}}, a.rule, a.cfg)
			assert.ErrorContains(t, err, c.want)
			w := slices.Repeat([]float32{float32(g.Rank())}, a.param.Shape[0])
			_, err = fsdp.Wrap(t.Context(), groups[2], ddp.Module{Params: []ddp.Param{{Name: a.param.Name, Value: tensor.Of(w), Grad: tensor.Of(slices.Clone(w))}}}, a.rule, a.cfg)
			assert.ErrorContains(t, err, c.want)
			assert.Equal(t, []float32{float32(g.Rank())}, slices.Compact(w))
		}
	})
}

func TestBadUnitsAreNamed(t *testing.T) {
	w := fsdp.Param{Name: "w", DType: tensor.Float32, Shape: []int{2}}
	unit := func(params ...fsdp.Param) fsdp.Unit { return fsdp.Unit{Params: params} }
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, c := range []struct {
			want  string
			units []fsdp.Unit
		}{
			{"no units", nil},
			{"nothing to train", []fsdp.Unit{unit()}},
			{"without a name", []fsdp.Unit{unit(fsdp.Param{})}},
			{`lists "w" twice`, []fsdp.Unit{unit(w, w)}},
			{"one name ties", []fsdp.Unit{unit(w), unit(fsdp.Param{Name: "w", DType: tensor.Float32, Shape: []int{3}})}},
			{"negative length", []fsdp.Unit{unit(fsdp.Param{Name: "w", DType: tensor.Float32, Shape: []int{-1}})}},
			{"the largest unit", []fsdp.Unit{unit(fsdp.Param{Name: "w", DType: tensor.Float32, Shape: []int{1 << 20, 1 << 20}})}},
			{`unit 0 ("head"): no file`, []fsdp.Unit{{Name: "head", Params: []fsdp.Param{w}, Init: func([]tensor.Tensor) error { return errors.New("no file") }}}},
		} {
			_, err := fsdp.New(t.Context(), g, c.units, optim.SGD{}, fsdp.Config{})
			assert.ErrorContains(t, err, c.want)
		}
	})
}

func TestWrapRefusesAnotherRuleForATiedName(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		value, grad := tensor.Of([]float64{0}), tensor.Of([]float64{0})
		module := ddp.Module{Params: []ddp.Param{{Name: "in", Value: value, Grad: grad}, {Name: "out", Value: value, Grad: grad}}}
		rules := map[string]optim.Rule{"out": optim.SGD{LR: 2}}
		cfg := fsdp.Config{RuleFor: func(name string) optim.Rule { return rules[name] }}
		_, err := fsdp.Wrap(t.Context(), g, module, optim.SGD{LR: 1}, cfg)
		assert.ErrorContains(t, err, `"out" is tied to "in"`)
		rules["in"] = rules["out"]
		assert.NoError(t, must(fsdp.Wrap(t.Context(), g, module, optim.SGD{LR: 1}, cfg)).Close())
	})
}

func TestAValueThatMovesKeepsItsState(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, old, grad := t.Context(), []float64{0, 0}, []float64{1, 2}
		params := []ddp.Param{{Name: "w", Value: tensor.Of(old), Grad: tensor.Of(grad)}, {Name: "tied", Value: tensor.Of(old), Grad: tensor.Of(grad)}}
		m, err := fsdp.Wrap(ctx, g, ddp.Module{Params: params}, optim.SGD{LR: 1, Momentum: 0.5}, fsdp.Config{})
		require.NoError(t, err)
		defer m.Close()
		require.NoError(t, m.Step(ctx))

		moved := []float64{10, 20}
		require.NoError(t, m.SetValue("w", tensor.Of(moved)))
		require.NoError(t, m.SetGrad("w", tensor.Of([]float64{0, 0})))
		require.NoError(t, m.Step(ctx))
		assert.Equal(t, vectors{{-1, -2}, {9.5, 19}}, vectors{old, moved})
		assert.Equal(t, moved, shardtest.Floats(t, m.State()["tied"].Tensor))

		assert.ErrorContains(t, m.SetValue("w", tensor.Of([]float64{0})), "the new value is float64[1] on cpu, but the old one was float64[2]")
		assert.ErrorIs(t, threeUnits(t, g).Model.SetValue("0", tensor.Of(moved)), c10d.ErrInvalid)
	})
}
