package fsdp_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// bfloat16 cannot hold 1 + tiny.
const tiny = 0x1p-10

func TestPassesBorrowBFloat16WhileShardsAndSumsStayExact(t *testing.T) {
	for _, length := range []int{4, 300_001} { // packed, and alone in unequal parts
		for _, inNoSync := range []bool{false, true} {
			c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
				s := plain(fsdp.Config{Compute: tensor.BFloat16, Device: []tensor.Device{tensor.CPU, tensor.Virtual(0)}[g.Rank()]}, vectors{slices.Repeat([]float64{4 + tiny}, length)})
				s.DType = tensor.Float32
				m := shardtest.Start(t, g, shardtest.New, s).Model
				passes := func() (err error) {
					for _, grad := range [][]float64{{1, 2 * tiny}, {2 * tiny, 1}} {
						err = errors.Join(err, m.Backward(t.Context(), 0, func(values, grads []tensor.Tensor) error {
							assert.Equal(t, []tensor.DType{tensor.BFloat16, tensor.BFloat16}, []tensor.DType{values[0].DType(), grads[0].DType()})
							assert.Equal(t, []float64{4}, slices.Compact(shardtest.Floats(t, values[0])))
							return tensor.Convert(grads[0], tensor.Of(slices.Repeat(grad[g.Rank():][:1], length)))
						}))
					}
					return err
				}
				if inNoSync {
					require.NoError(t, m.NoSync(passes))
				} else {
					require.NoError(t, passes())
				}
				require.NoError(t, m.Step(t.Context()))
				assert.Equal(t, []float64{3 - tiny}, slices.Compact(shardtest.Floats(t, m.State()["0"].Tensor)))
			})
		}
	}
}

func TestStepsTooSmallFor16BitsAddUpInEachWay(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		for _, way := range append(sharded, shardtest.DDP) {
			s := plain(fsdp.Config{}, vectors{{1, 1, 1, 1}})
			s.DType = tensor.BFloat16
			x := shardtest.Start(t, g, way, s)
			for range 8 {
				require.NoError(t, x.Step(vectors{{tiny, tiny, tiny, -tiny}}))
			}
			assert.Equal(t, vectors{{1 - 8*tiny, 1 - 8*tiny, 1 - 8*tiny, 1 + 8*tiny}}, x.Values(), way)
		}
	})
}
