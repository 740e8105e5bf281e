package ddp

import (
	"context"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

func identity(_ context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error) {
	return inputs, nil
}

func TestForwardBroadcastsBuffersOncePerStep(t *testing.T) {
	for _, local := range []bool{false, true} {
		onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
			m, buffer := vectors(1), []int{g.Rank()}
			m.Buffers, m.Forward = []Buffer{{"buffer", tensor.Of(buffer)}}, identity
			d := must(New(ctx, g, m, Config{LocalBuffers: local}))
			assert.Equal(t, []int{0}, buffer)
			for range 2 {
				for pass := range 2 {
					buffer[0] = g.Rank()
					must(d.Forward(ctx))
					assert.Equal(t, g.Rank() == 0 || pass == 0 && !local, buffer[0] == 0)
				}
				assert.NoError(t, d.Sync(ctx))
			}
			return d.Close()
		})
	}
}

func TestForwardMovesAndFreesItsCopies(t *testing.T) {
	onRanks(t, "threaded", 1, func(ctx context.Context, g *c10d.Group) error {
		home, away := tensor.Virtual(0), tensor.Virtual(1)
		value := must(tensor.New(home, tensor.Float32, 1))
		defer func() { assert.NoError(t, value.Free()) }()
		d := must(Replicate(ctx, g, Module{Params: []Param{{Name: "a", Value: value, Grad: value}}, Forward: identity}, home,
			Config{BucketViews: true, OutputDevice: away}))
		first := must(d.Forward(ctx, must(tensor.Of([]int{1, 2}).Reshape(2, 1))))[0]
		second := must(d.Forward(ctx, first))[0]
		assert.Equal(t, "int64[2 1] on virtual:1", second.String())
		assert.NoError(t, raw.Tensor(first).Check(), "it was passed back")
		got := make([]int, 2)
		assert.NoError(t, tensor.Copy(tensor.Of(got), second))
		assert.Equal(t, []int{1, 2}, got)

		third := must(d.Forward(ctx, value))[0]
		assert.Error(t, raw.Tensor(first).Check())
		assert.Error(t, raw.Tensor(second).Check())
		assert.NoError(t, d.Close())
		assert.Error(t, raw.Tensor(third).Check())
		assert.NoError(t, raw.Tensor(value).Check())
		return nil
	})
}

func TestDeviceRules(t *testing.T) {
	type devices = []tensor.Device
	cpu, v0, v1 := tensor.CPU, tensor.Virtual(0), tensor.Virtual(1)
	for _, c := range []struct {
		params, ids devices
		output      tensor.Device
		want        string
	}{
		{devices{cpu}, devices{v0}, cpu, "the module is on the CPU: leave DeviceIDs and OutputDevice unset"},
		{devices{cpu}, nil, v0, "the module is on the CPU"},
		{devices{v0}, devices{v0, v1}, cpu, "takes at most one"},
		{devices{v0}, devices{v1}, cpu, "is on virtual:0, not on virtual:1"},
		{devices{v0}, nil, v0, "OutputDevice needs DeviceIDs"},
		{devices{v0, v1}, devices{v0}, cpu, "a module on [virtual:0 virtual:1] moves its own inputs and outputs"},
		{devices{v0, v1}, nil, v1, "leave DeviceIDs and OutputDevice unset"},
		{devices{cpu, v0}, nil, cpu, "put all parameters on one type of device"},
		{devices{v0, tensor.CUDA(0)}, nil, cpu, "put all parameters on one type of device"},
	} {
		onRanks(t, "threaded", 1, func(ctx context.Context, g *c10d.Group) error {
			var m Module
			for _, device := range c.params {
				unread := must(tensor.Wrap(unsafe.Pointer(new(float32)), device, tensor.Float32, nil, nil))
				m.Params = append(m.Params, Param{Value: unread, Grad: unread})
			}
			_, err := New(ctx, g, m, Config{DeviceIDs: c.ids, OutputDevice: c.output})
			assert.ErrorIs(t, err, c10d.ErrInvalid)
			assert.ErrorContains(t, err, c.want)
			return nil
		})
	}
}

func TestReplicateFailsEveryRankIfOneModuleIsElsewhere(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		_, err := Replicate(ctx, g, vectors(1), []tensor.Device{tensor.CPU, tensor.CUDA(0)}[g.Rank()], Config{})
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, `rank 1: parameter 0 ("") is on cpu, not on cuda:0`)
		_, err = Replicate(ctx, g, vectors(1), tensor.CPU, Config{DeviceIDs: []tensor.Device{tensor.CPU}})
		assert.ErrorContains(t, err, "leave DeviceIDs unset")
		return g.Barrier(ctx)
	})
}
