package optim_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// PyTorch's numbers are checked in tests/integration, and groups in package fsdp.

func Example() {
	weights, grads := []float32{1, 2}, []float32{3, 4}
	params := []ddp.Param{{Name: "w", Value: tensor.Of(weights), Grad: tensor.Of(grads)}}
	o, _ := optim.NewWithConfig(context.Background(), params, optim.SGD{LR: 1, Momentum: 0.9}, optim.Config{MaxNorm: 1})
	err := o.Step(context.Background())
	fmt.Printf("%.2f %v %v %v\n", weights, o.Stats().GradNorm, o.State(), err)
	// Output: [0.40 1.20] 5 map[w.momentum_buffer:float32[2] on cpu w.scheduled_lr:float64[] on cpu] <nil>
}

func param(name string, value, grad []float64) ddp.Param {
	return ddp.Param{Name: name, Value: tensor.Of(value), Grad: tensor.Of(grad)}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	w, g := make([]float64, 3), make([]float64, 3)
	good, complexes := param("w", w, g), tensor.Of(make([]complex64, 1))
	for want, c := range map[string]struct {
		params []ddp.Param
		rule   optim.Rule
	}{
		"the rule is nil":               {[]ddp.Param{good}, nil},
		"LR is NaN":                     {[]ddp.Param{good}, optim.Adam{LR: math.NaN()}},
		"Beta2 is 1":                    {[]ddp.Param{good}, optim.AdamW{Beta1: 0.9, Beta2: 1}},
		"a Beta1 of 0, which is ambigu": {[]ddp.Param{good}, optim.Adam{Beta2: 0.99}},
		"WeightDecay is -1":             {[]ddp.Param{good}, optim.SGD{WeightDecay: -1}},
		"Nesterov needs Momentum":       {[]ddp.Param{good}, optim.SGD{Nesterov: true}},
		"nothing to train":              {nil, optim.SGD{}},
		"have one name":                 {[]ddp.Param{good, param("w", []float64{0}, []float64{0})}, optim.SGD{}},
		"name of another's state":       {[]ddp.Param{good, param("w.step", []float64{0}, []float64{0})}, optim.Adam{}},
		"must add into one Grad":        {[]ddp.Param{good, param("v", w, make([]float64, 3))}, optim.SGD{}},
		"each have their own":           {[]ddp.Param{good, param("v", make([]float64, 3), g)}, optim.SGD{}},
		"only one of them is frozen":    {[]ddp.Param{good, {Name: "v", Value: good.Value}}, optim.SGD{}},
		`and parameter 1 ("v") overla`:  {[]ddp.Param{good, param("v", w[1:], make([]float64, 2))}, optim.SGD{}},
		"but the value is":              {[]ddp.Param{param("w", w, g[1:])}, optim.SGD{}},
		"needs real floats":             {[]ddp.Param{{Name: "w", Value: complexes, Grad: complexes}}, optim.SGD{}},
	} {
		_, err := optim.New(c.params, c.rule)
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestTiesDecayAndMovingGradients(t *testing.T) {
	tied, tiedGrad, bias := []float64{8}, []float64{1}, []float64{8}
	matrix := []float64{8, 0, 8, 0}
	column, err := tensor.Wrap(tensor.Of(matrix).UnsafePointer(), tensor.CPU, tensor.Float64, []int{2}, []int{2})
	require.NoError(t, err)
	o, err := optim.NewWithConfig(t.Context(), []ddp.Param{
		param("in", tied, tiedGrad), param("out", tied, tiedGrad), param("bias", bias, []float64{1}),
		{Name: "column", Value: column, Grad: tensor.Of([]float64{0, 0})}, {Name: "frozen", Value: tensor.Of([]int8{1})},
	}, optim.SGD{LR: 1, WeightDecay: 0.5}, optim.Config{NoDecay: func(name string) bool { return name == "bias" }, SkipNonFinite: true})
	require.NoError(t, err)
	require.NoError(t, o.SetGrad("column", tensor.Of([]float64{1, -1})))
	require.NoError(t, o.Step(t.Context()))
	assert.Equal(t, [][]float64{{3}, {7}, {3, 0, 5, 0}}, [][]float64{tied, bias, matrix})
	assert.Equal(t, optim.Stats{GradNorm: 2}, o.Stats())

	for _, err := range []error{o.Skip("frozen"), o.Skip("other"), o.SetLR(-1), o.SetGrad("in", tensor.Of([]float32{0}))} {
		assert.ErrorIs(t, err, c10d.ErrInvalid)
	}
	assert.ErrorContains(t, o.Update("bias"), "must wait for all gradients")
	require.NoError(t, o.Close())
	assert.ErrorIs(t, o.Step(t.Context()), c10d.ErrClosed)
}

func TestStepLeavesOutWhatUpdateHasDone(t *testing.T) {
	early, late := []float64{0}, []float64{0}
	o, err := optim.New([]ddp.Param{param("early", early, []float64{1}), param("late", late, []float64{1})}, optim.SGD{LR: 1})
	require.NoError(t, err)
	for step := 1.0; step <= 2; step++ {
		require.NoError(t, o.Update("early"))
		assert.Equal(t, []float64{-step, 1 - step}, []float64{early[0], late[0]})
		require.NoError(t, o.Step(t.Context()))
		assert.Equal(t, []float64{-step, -step}, []float64{early[0], late[0]})
	}
}

func TestZeroIsABetaOfZero(t *testing.T) {
	w, grad := []float64{0}, []float64{1}
	o, err := optim.New([]ddp.Param{param("w", w, grad)}, optim.Adam{LR: 1, Beta1: optim.Zero, Beta2: optim.Zero, Eps: optim.Zero})
	require.NoError(t, errors.Join(err, o.Step(t.Context())))
	grad[0] = -4 // Without moments, each step is the gradient's sign.
	require.NoError(t, o.Step(t.Context()))
	assert.Equal(t, []float64{0}, w)
}

func TestStateCarriesARateOnlyIfOneWasSet(t *testing.T) {
	for _, c := range []struct {
		set  []float64
		want float64
	}{{nil, -2}, {[]float64{0.5}, -0.5}, {[]float64{0.5, 0}, 0}} {
		saved, err := optim.New([]ddp.Param{param("w", []float64{0}, []float64{1})}, optim.SGD{LR: 1})
		require.NoError(t, err)
		for _, rate := range c.set {
			require.NoError(t, saved.SetLR(rate))
		}
		w := []float64{0}
		loaded, err := optim.New([]ddp.Param{param("w", w, []float64{1})}, optim.SGD{LR: 2})
		require.NoError(t, errors.Join(err, loaded.SetLR(7)))
		for name, into := range loaded.State() {
			require.NoError(t, tensor.Copy(into, saved.State()[name]))
		}
		require.NoError(t, loaded.Step(t.Context()))
		assert.Equal(t, []float64{c.want}, w)
	}
}

func TestALoadedRateAlsoServesAParameterThatHadNone(t *testing.T) {
	fresh, loaded := []float64{0}, []float64{0}
	o, err := optim.New([]ddp.Param{param("fresh", fresh, []float64{1}), param("loaded", loaded, []float64{1})}, optim.SGD{LR: 1})
	require.NoError(t, errors.Join(err, tensor.Copy(o.State()["loaded.scheduled_lr"], tensor.Of([]float64{0.5})), o.Step(t.Context())))
	assert.Equal(t, []float64{-0.5, -0.5}, []float64{fresh[0], loaded[0]})
}

// cgo refuses an untyped pointer into an object that also holds pointers.
func TestTensorsMayLieInAStructWithPointers(t *testing.T) {
	layer := &struct {
		value, grad [2]tensor.BF16
		next        *int
	}{next: new(int)}
	value, grad := tensor.Of(layer.value[:]), tensor.Of(layer.grad[:])
	require.NoError(t, tensor.Convert(grad, tensor.Of([]float32{3, 4})))
	o, err := optim.NewWithConfig(t.Context(), []ddp.Param{{Name: "w", Value: value, Grad: grad}}, optim.SGD{LR: 1}, optim.Config{MaxNorm: 10})
	require.NoError(t, err)
	require.NoError(t, o.Step(t.Context()))
	assert.Equal(t, []any{5.0, float32(-4)}, []any{o.Stats().GradNorm, layer.value[1].Float32()})
}
