//go:build gpu

package gpu

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/arithmetictest"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tests/gpu/framework"
)

const withKernels, withoutKernels = "C10D_CUDA_KERNELS=1", "C10D_CUDA_KERNELS=0"

var floatTypes = []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64}

// onKernels calls fn in a process that has the kernels, and on the doubles checks that some ran.
func onKernels(t *testing.T, fn func()) {
	t.Helper()
	if panel != nil {
		before := panel.Kernels.Load()
		defer func() { assert.Greater(t, panel.Kernels.Load(), before, "kernels") }()
	}
	inProcess(t, withKernels, fn)
}

// anyBits returns elements of every kind: among the floats are NaNs, infinities, zeros and denormals.
func anyBits(rng *rand.Rand, dtype tensor.DType, n int) []byte {
	data := scenario.Noise(dtype, n, rng.Uint64())
	if !dtype.IsFloat() && !dtype.IsComplex() {
		return data
	}
	specials := scenario.Floats(dtype, math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 65520, 3e-8, 1e-40, 5e-324)
	for at, size := 0, len(specials)/9; at < len(data); at += size {
		switch rng.IntN(4) {
		case 0:
			copy(data[at:at+size], specials[rng.IntN(9)*size:])
		case 1:
			copy(data[at:at+size], scenario.Bytes([]uint64{rng.Uint64()}))
		}
	}
	return data
}

// placed is a view within a larger allocation, so that it may be unaligned, and a write beyond its ends shows.
type placed struct{ whole, view tensor.Tensor }

func place(t testing.TB, d tensor.Device, dtype tensor.DType, data []byte, offset int) placed {
	n := len(data) / dtype.Size()
	whole, err := tensor.New(d, dtype, offset+n+16)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, whole.Free()) })
	view, err := whole.Narrow(0, offset, n)
	require.NoError(t, err)
	require.NoError(t, tensor.Copy(view, asTensor(t, dtype, data)))
	return placed{whole, view}
}

func asTensor(t testing.TB, dtype tensor.DType, data []byte) tensor.Tensor {
	x, err := tensor.Wrap(tensor.Of(data).UnsafePointer(), tensor.CPU, dtype, []int{len(data) / dtype.Size()}, nil)
	require.NoError(t, err)
	return x
}

func (p placed) bytes(t testing.TB) []byte {
	data := make([]byte, p.whole.Bytes())
	require.NoError(t, tensor.Copy(asTensor(t, p.whole.DType(), data), p.whole))
	return data
}

// numbers makes all NaNs alike, since only a reduction fixes their bits.
func (p placed) numbers(t testing.TB) (bits []uint64) {
	for _, x := range scenario.Numbers(p.whole.DType(), p.bytes(t)) {
		if math.IsNaN(x) {
			x = math.NaN()
		}
		bits = append(bits, math.Float64bits(x))
	}
	return bits
}

// forEachShape covers short arrays, more than a block of threads, and each alignment.
func forEachShape(fn func(n, offset int)) {
	for _, shape := range [][2]int{{1, 0}, {37, 1}, {37, 4}, {4099, 0}, {4099, 1}} {
		fn(shape[0], shape[1])
	}
}

func TestKernelsReduceToTheHostsBits(t *testing.T) {
	onKernels(t, func() {
		c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: 1}, func(t testing.TB, g *c10d.Group) {
			for _, dtype := range scenario.DTypes {
				for _, op := range scenario.Ops {
					if !scenario.Defined(op, dtype) {
						continue
					}
					forEachShape(func(n, offset int) {
						reduce := func(d tensor.Device) []byte {
							rng := rand.New(rand.NewPCG(uint64(n), 0))
							first := place(t, d, dtype, anyBits(rng, dtype, n), offset)
							ts := []tensor.Tensor{first.view}
							for range 2 {
								ts = append(ts, place(t, d, dtype, anyBits(rng, dtype, n), 0).view)
							}
							require.NoError(t, g.AllReduceMulti(t.Context(), ts, op))
							return first.bytes(t)
						}
						require.Equal(t, reduce(tensor.CPU), reduce(gpuOf(0)), "%v of %d x %v at %d", op, n, dtype, offset)
					})
				}
			}
		})
	})
}

func TestKernelsConvertToTheHostsBits(t *testing.T) {
	onKernels(t, func() {
		for _, to := range floatTypes {
			for _, from := range floatTypes {
				forEachShape(func(n, offset int) {
					convert := func(d tensor.Device) []uint64 {
						dst := place(t, d, to, make([]byte, n*to.Size()), offset)
						require.NoError(t, tensor.Convert(dst.view, place(t, d, from, anyBits(rand.New(rand.NewPCG(1, 2)), from, n), offset).view))
						return dst.numbers(t)
					}
					require.Equal(t, convert(tensor.CPU), convert(gpuOf(0)), "%d x %v to %v at %d", n, from, to, offset)
				})
			}
		}
	})
}

func TestKernelsUpdateToTheHostsBits(t *testing.T) {
	rules := []optim.Rule{
		optim.SGD{LR: 0.1}, optim.SGD{LR: 0.1, Momentum: 0.9, Nesterov: true, WeightDecay: 0.01},
		optim.Adam{LR: 0.1, WeightDecay: 0.01}, optim.AdamW{LR: 0.1, WeightDecay: 0.01},
	}
	onKernels(t, func() {
		for _, rule := range rules {
			for _, dtype := range floatTypes {
				forEachShape(func(n, offset int) {
					train := func(d tensor.Device) []uint64 {
						rng := rand.New(rand.NewPCG(3, 4))
						value, grad := place(t, d, dtype, anyBits(rng, dtype, n), offset), place(t, d, dtype, anyBits(rng, dtype, n), 0)
						o, err := optim.New([]ddp.Param{{Name: "w", Value: value.view, Grad: grad.view}}, rule)
						require.NoError(t, err)
						defer o.Close()
						for range 3 {
							require.NoError(t, o.Step(t.Context()))
						}
						return value.numbers(t)
					}
					require.Equal(t, train(tensor.CPU), train(gpuOf(0)), "%+v on %d x %v at %d", rule, n, dtype, offset)
				})
			}
		}
	})
}

func TestKernelsSumAndZeroToTheHostsBits(t *testing.T) {
	onKernels(t, func() { arithmetictest.Check(t, gpuOf(0)) })
}

func TestSumsAndZerosWithoutKernels(t *testing.T) {
	inProcess(t, withoutKernels, func() { arithmetictest.Check(t, gpuOf(0)) })
}

func TestConformanceOnKernels(t *testing.T) {
	onKernels(t, func() { TestConformanceOnThreaded(t) })
}

func TestConformanceWithoutKernels(t *testing.T) {
	inProcess(t, withoutKernels, func() { TestConformanceOnThreaded(t) })
}

// Each step waits for the GPU, so short ones would leave it idle. A rank on the host needs them short.
func TestLongCallsTakeFewStepsOnGPUs(t *testing.T) {
	for name, c := range map[string]struct {
		second  tensor.Device
		part    int
		kernels int64
	}{
		"on one GPU":      {gpuOf(0), 9_000_003, 4}, // more than the threads of a kernel take at a time
		"on two GPUs":     {gpuOf(1), 5_000_003, 8},
		"one on the host": {tensor.CPU, 5_000_003, 40},
	} {
		t.Run(name, func(t *testing.T) {
			part := c.part
			if panel != nil {
				before := panel.Kernels.Load()
				defer func() { assert.Equal(t, c.kernels, panel.Kernels.Load()-before, "kernels") }()
			}
			c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: 2}, func(t testing.TB, g *c10d.Group) {
				values, want := make([]int32, 2*part), make([]int32, 2*part)
				for i := range values {
					values[i], want[i] = int32(i+g.Rank()), int32(4*i+2)
				}
				all := on(t, []tensor.Device{gpuOf(0), c.second}[g.Rank()], values...)
				own, err := all.Narrow(0, g.Rank()*part, part)
				require.NoError(t, err)
				require.NoError(t, g.ReduceScatter(t.Context(), own, all, c10d.Sum))
				require.NoError(t, g.AllGather(t.Context(), all, own))
				require.NoError(t, g.AllReduce(t.Context(), all, c10d.Sum))
				assert.True(t, slices.Equal(want, read[int32](t, all)))
			})
		})
	}
}

func TestKernelsLeaveTheMemoryOfAnotherContextToCopies(t *testing.T) {
	onKernels(t, func() {
		c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: 1}, func(t testing.TB, g *c10d.Group) {
			foreign, err := tensor.Wrap(framework.NewContext(t, gpuOf(0)).Zeros(4, false).UnsafePointer(), gpuOf(0), tensor.Float32, []int{1}, nil)
			require.NoError(t, err)
			require.NoError(t, tensor.Convert(foreign, on(t, gpuOf(0), 2.0)))
			o, err := optim.New([]ddp.Param{{Name: "w", Value: foreign, Grad: on(t, gpuOf(0), float32(-1))}}, optim.SGD{LR: 1})
			require.NoError(t, err)
			require.NoError(t, o.Step(t.Context()))
			require.NoError(t, g.AllReduceMulti(t.Context(), []tensor.Tensor{foreign, on(t, gpuOf(0), float32(4))}, c10d.Sum))
			assert.Equal(t, []float32{7}, read[float32](t, foreign))
		})
	})
}

// The driver waits for every stream when it loads the kernels, also for one that the call does not use.
func TestLoadingTheKernelsDoesNotHoldUpTheDeadline(t *testing.T) {
	for name, op := range map[string]func(context.Context, *c10d.Group, []tensor.Tensor) error{
		"one tensor": func(ctx context.Context, g *c10d.Group, ts []tensor.Tensor) error { return allReduce(ctx, g, ts[0]) },
		"several": func(ctx context.Context, g *c10d.Group, ts []tensor.Tensor) error {
			return g.AllReduceMulti(ctx, ts, c10d.Sum)
		},
	} {
		t.Run(name, func(t *testing.T) {
			needDoubles(t) // since a driver need not wait
			inProcess(t, "C10D_CUDA_KERNELS=", func() {
				stream := framework.Primary(t, gpuOf(0)).NewStream()
				var ts []tensor.Tensor
				for range 4 {
					ts = append(ts, on(t, gpuOf(0), make([]float32, 100_003)...))
				}
				blockUntilDone(t, stream, func() {
					c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: 2}, func(t testing.TB, g *c10d.Group) {
						ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
						defer cancel()
						assert.ErrorIs(t, op(ctx, g, ts[2*g.Rank():][:2]), context.DeadlineExceeded)
						assert.NoError(t, g.Close())
					})
				})
			})
		})
	}
}

func TestKernelsAreOnWhereTheyCanRun(t *testing.T) {
	needDoubles(t)
	for name, c := range map[string]struct {
		value, refusePTX, complaint string
		kernels                     int64
	}{
		"unset":                   {"", "0", "", 1},
		"unset and refused":       {"", "1", "", 0},
		"off":                     {"0", "0", "", 0},
		"off as typed on Windows": {" False\r", "0", "", 0},
		"on as typed on Windows":  {" True\r", "0", "", 1},
		"on":                      {"1", "0", "", 1},
		"on and refused":          {"1", "1", "that C10D_CUDA_KERNELS asks for: a PTX JIT compilation failed", 0},
		"neither":                 {"2", "0", `C10D_CUDA_KERNELS is "2", and must be 1 or 0`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var before int64
			if !isChild() {
				before = panel.Kernels.Load()
			}
			t.Setenv("GPU_DOUBLES_REFUSE_PTX", c.refusePTX)
			inProcess(t, "C10D_CUDA_KERNELS="+c.value, func() {
				x, err := tensor.New(tensor.CUDA(0), tensor.Float32, 1)
				if c.value != "2" { // which New itself must refuse
					require.NoError(t, err)
					err = tensor.Convert(x, on(t, gpuOf(0), 1.5))
				}
				if c.complaint != "" {
					require.ErrorContains(t, err, c.complaint)
					return
				}
				require.NoError(t, err)
				assert.Equal(t, []float32{1.5}, read[float32](t, x))
			})
			if !isChild() {
				assert.Equal(t, c.kernels, panel.Kernels.Load()-before)
			}
		})
	}
}
