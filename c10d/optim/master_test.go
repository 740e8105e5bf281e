package optim_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

func filled(t *testing.T, d tensor.Device, dtype tensor.DType, from tensor.Tensor) tensor.Tensor {
	x, err := tensor.New(d, dtype, from.Len())
	require.NoError(t, errors.Join(err, tensor.Convert(x, from)))
	t.Cleanup(func() { assert.NoError(t, x.Free()) })
	return x
}

func noise(rng *rand.Rand, n int) tensor.Tensor {
	values := make([]float64, n)
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	return tensor.Of(values)
}

func TestAMasterHasTheBitsOfAFloat32Parameter(t *testing.T) {
	rules := []optim.Rule{
		optim.SGD{LR: 1e-4}, optim.SGD{LR: 1e-4, Momentum: 0.9, WeightDecay: 0.1},
		optim.Adam{LR: 1e-4, WeightDecay: 0.1}, optim.AdamW{LR: 1e-4, WeightDecay: 0.1}, lion(1e-4, 0.9, 0.99, 0.1),
	}
	for _, rule := range rules {
		for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float16} {
			for i, n := range []int{0, 1, 31, 32, 129, 2049, 5001} {
				rng, d := rand.New(rand.NewPCG(1, 2)), []tensor.Device{tensor.CPU, tensor.CPU, tensor.Virtual(0)}[i%3]
				half := ddp.Param{Name: "w", Value: filled(t, d, dtype, noise(rng, n)), Grad: filled(t, d, dtype, noise(rng, n))}
				full := ddp.Param{Name: "w", Value: filled(t, tensor.CPU, tensor.Float32, half.Value), Grad: filled(t, tensor.CPU, tensor.Float32, half.Grad)}
				train := func(p ddp.Param) *optim.Optimizer {
					o, err := optim.NewWithConfig(t.Context(), []ddp.Param{p}, rule, optim.Config{MaxNorm: 10})
					require.NoError(t, err)
					t.Cleanup(func() { assert.NoError(t, o.Close()) })
					for range 20 {
						require.NoError(t, o.Step(t.Context()))
					}
					return o
				}
				got, want := train(half), train(full)
				assert.Equal(t, want.Stats(), got.Stats())
				require.Equal(t, shardtest.Floats(t, full.Value), shardtest.Floats(t, got.State()["w.master"]), "%v on %d of %v", rule, n, dtype)
				require.Equal(t, shardtest.Floats(t, filled(t, d, dtype, full.Value)), shardtest.Floats(t, half.Value))
			}
		}
	}
}

// Loading weights after New is the common case. An element that was left alone keeps its master's extra bits.
func TestAValueThatTheProgramSetsReplacesItsMaster(t *testing.T) {
	const n, step = 100, 1.0 / 4096
	for _, rule := range []optim.Rule{optim.SGD{LR: step}, lion(step, 0, 0, 0)} {
		for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float16} {
			values, want := make([]float64, n), make([]float64, n)
			for i := range values {
				values[i], want[i] = 1, 1-2*step
			}
			p := ddp.Param{Name: "w", Value: filled(t, tensor.CPU, dtype, tensor.Of(values)), Grad: filled(t, tensor.CPU, dtype, tensor.Of(values))}
			o, err := optim.New([]ddp.Param{p}, rule)
			require.NoError(t, errors.Join(err, o.Step(t.Context())))
			values = shardtest.Floats(t, p.Value)
			for _, i := range []int{0, 37, n - 1} {
				values[i], want[i] = -4, -4-step
			}
			require.NoError(t, errors.Join(tensor.Convert(p.Value, tensor.Of(values)), o.Step(t.Context())))
			assert.Equal(t, want, shardtest.Floats(t, o.State()["w.master"]), "%v on %v", rule, dtype)
		}
	}
}
