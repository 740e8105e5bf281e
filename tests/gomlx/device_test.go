package gomlx

import (
	"errors"
	"slices"
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// opaque is the Go backend with two devices and no pointers to their memory. It notes where graphs run.
type opaque struct {
	compute.Backend
	ranOn map[compute.DeviceNum]bool
	moves int
}

func (*opaque) HasSharedBuffers() bool { return false }
func (*opaque) NumDevices() int        { return 2 }

func (o *opaque) BufferFromFlatData(num compute.DeviceNum, flat any, shape shapes.Shape) (compute.Buffer, error) {
	buffer, err := o.Backend.BufferFromFlatData(0, flat, shape)
	return &opaqueBuffer{buffer, o, num}, err
}

func (o *opaque) Builder(name string) compute.Builder {
	return &opaqueBuilder{Builder: o.Backend.Builder(name), backend: o}
}

type opaqueBuffer struct {
	compute.Buffer
	backend *opaque
	num     compute.DeviceNum
}

func (b *opaqueBuffer) Backend() compute.Backend              { return b.backend }
func (b *opaqueBuffer) DeviceNum() (compute.DeviceNum, error) { return b.num, nil }
func (*opaqueBuffer) Data() (any, error)                      { return nil, errors.New("no pointer") }

func (b *opaqueBuffer) CopyToDevice(num compute.DeviceNum) (compute.Buffer, error) {
	b.backend.moves++
	flat, err := b.Buffer.Data()
	shape, shapeErr := b.Shape()
	if err = errors.Join(err, shapeErr); err != nil {
		return nil, err
	}
	return b.backend.BufferFromFlatData(num, flat, shape)
}

type opaqueBuilder struct {
	compute.Builder
	backend  *opaque
	assigned []compute.DeviceNum
}

func (b *opaqueBuilder) DeviceAssignment(devices ...compute.DeviceNum) error {
	b.assigned = devices
	return nil
}

func (b *opaqueBuilder) Compile() (compute.Executable, error) {
	executable, err := b.Builder.Compile()
	return opaqueExecutable{executable, b}, err
}

type opaqueExecutable struct {
	compute.Executable
	builder *opaqueBuilder
}

func (e opaqueExecutable) Execute(inputs []compute.Buffer, donate []bool, num compute.DeviceNum) ([]compute.Buffer, error) {
	if len(e.builder.assigned) > 0 {
		num = e.builder.assigned[0]
	}
	e.builder.backend.ranOn[num] = true
	inputs = slices.Clone(inputs)
	for i, input := range inputs {
		inputs[i] = input.(*opaqueBuffer).Buffer
	}
	outputs, err := e.Executable.Execute(inputs, donate, 0)
	for i, output := range outputs {
		outputs[i] = &opaqueBuffer{output, e.builder.backend, num}
	}
	return outputs, err
}

func (r *rank) makeOpaqueLoop(t *testing.T, fn modelFn, accumulate int, devices ...compute.DeviceNum) *opaque {
	inner, err := gobackend.New("")
	require.NoError(t, err)
	backend := &opaque{Backend: inner, ranOn: map[compute.DeviceNum]bool{}}
	r.ddp = gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{})
	r.trainer = train.NewTrainer(backend, r.store, fn, loss.MeanSquaredError, r.ddp, nil, nil).WithDeviceAssignment(devices...)
	require.NoError(t, r.trainer.AccumulateGradients(accumulate))
	r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
	require.NoError(t, err)
	return backend
}

func TestABackendWithoutPointersGoesThroughTheHost(t *testing.T) {
	inner, err := gobackend.New("")
	require.NoError(t, err)
	alone := train.NewTrainer(inner, fixture.NewStore(1), fixture.Model, loss.MeanSquaredError, fixture.Adam(), nil, nil)
	_, err = train.NewLoop(alone).RunSteps(epoch, len(epoch))
	require.NoError(t, err)
	want := fixture.StateOf(alone.Store())
	onRanks(t, 2, func(r *rank) {
		r.makeOpaqueLoop(t, fixture.Model, 1)
		require.NoError(t, r.runSteps(len(epoch)))
		assertClose(t, want, r.equalState(t))
	})
}

func TestAllGraphsRunOnTheTrainersDevice(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		num := compute.DeviceNum(1 - r.Rank())
		backend := r.makeOpaqueLoop(t, fixture.NoisyModel, 2, num)
		require.NoError(t, r.runSteps(4))
		var err error
		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer) // It broadcasts before the trainer has an executor.
		require.NoError(t, err)
		require.NoError(t, r.runSteps(2))
		r.equalState(t)
		assert.Equal(t, map[compute.DeviceNum]bool{num: true}, backend.ranOn)
		assert.Zero(t, backend.moves)
	})
}

func TestARankHasOneDevice(t *testing.T) {
	onRanks(t, 1, func(r *rank) {
		r.makeOpaqueLoop(t, fixture.Model, 1, 0, 1)
		assertFails(t, r.runSteps(1), c10d.ErrInvalid, "assigned 2 devices")
	})
}
