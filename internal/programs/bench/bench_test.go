package bench

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func TestEveryOpAndDTypePassesItsCheck(t *testing.T) {
	require.NoError(t, launch.Threads(t.Context(), 3, func(ctx context.Context, g *c10d.Group) error {
		for _, op := range ops {
			for i, dtype := range dtypes {
				devices := Devices{tensor.CPU, tensor.Virtual(0), tensor.Virtual(1)}
				if op.onValues != nil {
					devices = Devices{tensor.CPU}
				}
				r, err := newRun(ctx, g, Case{Op: op, DType: dtype, Device: devices.Of(g.LocalRank()), Alloc: i%2 == 0, Misalign: true}, op.Count(300*dtype.Size(), dtype.Size(), g.Size()))
				if err != nil {
					return err
				}
				wrong, err := r.countWrong(ctx)
				assert.NoError(t, r.free())
				if err != nil {
					return err
				}
				assert.Zero(t, wrong, "%s of %s", op, dtype)
			}
		}
		return nil
	}))
}

var sink []byte

func TestMeasureSeesWrongResultsAndAllocations(t *testing.T) {
	op, err := ParseOp("all_to_all")
	require.NoError(t, err)
	dtype, err := ParseDType("float32")
	require.NoError(t, err)
	broken := *op
	broken.call = func(context.Context, *c10d.Group, tensor.Tensor, tensor.Tensor) error {
		sink = make([]byte, 64)
		return nil
	}
	require.NoError(t, launch.Threads(t.Context(), 1, func(ctx context.Context, g *c10d.Group) error {
		result, err := Measure(ctx, g, Case{Op: &broken, DType: dtype, Bytes: 400})
		assert.EqualValues(t, 100, result.Wrong)
		assert.EqualValues(t, 1, result.Allocs)
		return err
	}))
}

func TestCountGivesEachRankAnEqualShare(t *testing.T) {
	for name, want := range map[string][2]int{"AllReduce": {1, 256}, "reduce-scatter": {3, 255}} {
		op, err := ParseOp(name)
		require.NoError(t, err)
		assert.Equal(t, want, [2]int{op.Count(1, 4, 3), op.Count(1024, 4, 3)}, name)
	}
}

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	sizes, err := ParseSizes("8, 8B,64KiB,1M,1.5 mb,2Gi")
	require.NoError(t, err)
	assert.Equal(t, []int{8, 8, 64 << 10, 1 << 20, 3 << 19, 2 << 30}, sizes)
	for _, list := range []string{"", "8,", "0", "-8", "1e3", "1T", "17G", "KiB"} {
		_, err := ParseSizes(list)
		assert.Error(t, err, list)
	}
}

func TestRanksShareOutTheDevicesOfAKind(t *testing.T) {
	for name, want := range map[string][2]tensor.Device{
		"cpu":       {tensor.CPU, tensor.CPU},
		"virtual":   {tensor.Virtual(1), tensor.Virtual(3)},
		"virtual:5": {tensor.Virtual(5), tensor.Virtual(5)},
	} {
		devices, err := ParseDevices(name)
		require.NoError(t, err)
		assert.Equal(t, want, [2]tensor.Device{devices.Of(17), devices.Of(3)}, name)
	}
	_, err := ParseDevices("tpu")
	assert.ErrorIs(t, err, c10d.ErrInvalid)
}
