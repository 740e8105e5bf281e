package tensor_test

import (
	"errors"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

func allocate(t *testing.T, d tensor.Device, shape ...int) tensor.Tensor {
	t.Helper()
	x, err := tensor.New(d, tensor.Int32, shape...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, x.Free()) })
	return x
}

func download(t *testing.T, x tensor.Tensor) []int32 {
	t.Helper()
	values := make([]int32, x.Len())
	require.NoError(t, tensor.Copy(tensor.Of(values), x))
	return values
}

func TestVirtualMemoryIsZeroedAndOutOfTheHostsReach(t *testing.T) {
	x := allocate(t, tensor.Virtual(3), 2, 2)
	assert.Equal(t, []int32{0, 0, 0, 0}, download(t, x))

	_, err := tensor.Data[int32](x)
	require.ErrorIs(t, err, fault.ErrInvalid)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	assert.Panics(t, func() { *(*int32)(x.UnsafePointer()) = 1 })

	require.NoError(t, x.Free())
	assert.ErrorContains(t, tensor.Copy(tensor.Of(make([]int32, 4)), x), "freed")
}

func TestCopyJoinsAnyDevicesAndLayouts(t *testing.T) {
	const rows, columns = 700, 400 // more than one relay buffer
	views := map[string]func(d tensor.Device) (whole, view tensor.Tensor, err error){
		"adjacent": func(d tensor.Device) (whole, view tensor.Tensor, err error) {
			whole = allocate(t, d, rows, columns)
			return whole, whole, nil
		},
		"narrowed": func(d tensor.Device) (whole, view tensor.Tensor, err error) {
			whole = allocate(t, d, rows, columns+3)
			view, err = whole.Narrow(1, 2, columns)
			return whole, view, err
		},
		"transposed": func(d tensor.Device) (whole, view tensor.Tensor, err error) {
			whole = allocate(t, d, 10, rows/10, columns)
			view, err = whole.Transpose(0, 1)
			return whole, view, err
		},
	}
	values := make([]int32, rows*columns)
	for i := range values {
		values[i] = int32(i + 1)
	}
	devices := []tensor.Device{tensor.CPU, tensor.Virtual(0), tensor.Virtual(1)}
	for dstName, dstView := range views {
		onHost, view, err := dstView(tensor.CPU)
		require.NoError(t, err)
		require.NoError(t, tensor.Copy(view, tensor.Of(values)))
		for srcName, srcView := range views {
			for i := range len(devices) * len(devices) {
				whole, dst, err := dstView(devices[i/len(devices)])
				require.NoError(t, err)
				_, src, err := srcView(devices[i%len(devices)])
				require.NoError(t, err)
				require.NoError(t, tensor.Copy(src, tensor.Of(values)))
				require.NoError(t, tensor.Copy(dst, src))
				require.True(t, slices.Equal(download(t, onHost), download(t, whole)), "%s %v to %s %v", srcName, src, dstName, dst)
				require.NoError(t, errors.Join(src.Free(), dst.Free()))
			}
		}
	}
}

func TestOverlappingCopyOnADevice(t *testing.T) {
	x := allocate(t, tensor.Virtual(0), 2, 2)
	require.NoError(t, tensor.Copy(x, tensor.Of([]int32{1, 2, 3, 4})))
	transposed, err := x.Transpose(0, 1)
	require.NoError(t, err)
	require.NoError(t, tensor.Copy(x, transposed))
	assert.Equal(t, []int32{1, 3, 2, 4}, download(t, x))
}

func TestNewReportsWhatADeviceCannotGive(t *testing.T) {
	for _, c := range []struct {
		device  tensor.Device
		length  int
		kind    error
		message string
	}{
		{tensor.Virtual(-1), 1, fault.ErrInvalid, "virtual:-1 has a negative index"},
		{tensor.Virtual(16), 1, fault.ErrUnavailable, "there is no virtual:16; the last is virtual:15"},
		{tensor.Virtual(0), 1 << 43, fault.ErrUnavailable, "virtual:0 is out of memory"},
		{tensor.CUDA(1 << 20), 1, fault.ErrUnavailable, "(?i)cuda"},
	} {
		_, err := tensor.New(c.device, tensor.Int32, c.length)
		require.ErrorIs(t, err, c.kind, c.device)
		assert.Regexp(t, c.message, err.Error())
	}
}

func TestDevicesAreListed(t *testing.T) {
	infos, err := tensor.Devices("virtual")
	require.NoError(t, err)
	require.Len(t, infos, 16)
	assert.Equal(t, tensor.Virtual(15), infos[15].Device)
	assert.Positive(t, infos[15].MemoryBytes)

	_, err = tensor.Devices("tpu")
	assert.ErrorIs(t, err, fault.ErrInvalid)
}

func TestViewsInheritAStream(t *testing.T) {
	x := allocate(t, tensor.Virtual(0), 2, 3)
	row, err := x.OnStream(7).Narrow(0, 1, 1)
	require.NoError(t, err)
	for want, view := range map[uintptr]tensor.Tensor{0: x, 7: row} {
		described, err := raw.Tensor(view).Binding()
		require.NoError(t, err)
		assert.Equal(t, want, described.View.Stream)
	}
	assert.Equal(t, []int32{0, 0, 0}, download(t, row))
	assert.ErrorContains(t, tensor.Copy(row.OnStream(2), tensor.Of([]int32{1, 2, 3})), "per-thread stream")
}
