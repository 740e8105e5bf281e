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

// opaque is the Go backend without pointers to its memory, like GoMLX's own backend for CUDA.
type opaque struct{ compute.Backend }

func (*opaque) HasSharedBuffers() bool { return false }

func (o *opaque) BufferFromFlatData(num compute.DeviceNum, flat any, shape shapes.Shape) (compute.Buffer, error) {
	buffer, err := o.Backend.BufferFromFlatData(num, flat, shape)
	return opaqueBuffer{buffer, o}, err
}

func (o *opaque) Builder(name string) compute.Builder {
	return opaqueBuilder{o.Backend.Builder(name), o}
}

type opaqueBuffer struct {
	compute.Buffer
	backend *opaque
}

func (b opaqueBuffer) Backend() compute.Backend { return b.backend }
func (opaqueBuffer) Data() (any, error)         { return nil, errors.New("no pointer") }

type opaqueBuilder struct {
	compute.Builder
	backend *opaque
}

func (b opaqueBuilder) Compile() (compute.Executable, error) {
	executable, err := b.Builder.Compile()
	return opaqueExecutable{executable, b.backend}, err
}

type opaqueExecutable struct {
	compute.Executable
	backend *opaque
}

func (e opaqueExecutable) Execute(inputs []compute.Buffer, donate []bool, num compute.DeviceNum) ([]compute.Buffer, error) {
	inputs = slices.Clone(inputs)
	for i, input := range inputs {
		inputs[i] = input.(opaqueBuffer).Buffer
	}
	outputs, err := e.Executable.Execute(inputs, donate, num)
	for i, output := range outputs {
		outputs[i] = opaqueBuffer{output, e.backend}
	}
	return outputs, err
}

func TestABackendWithoutPointersGoesThroughTheHost(t *testing.T) {
	stateOn := func(wrap func(compute.Backend) compute.Backend) (state fixture.State) {
		onRanks(t, 2, func(r *rank) {
			backend, err := gobackend.New("")
			require.NoError(t, err)
			r.ddp = gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{})
			r.trainer = train.NewTrainer(wrap(backend), r.store, fixture.NoisyModel, loss.MeanSquaredError, r.ddp, nil, nil)
			for range 2 { // The second loop broadcasts the optimiser's variables too.
				r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
				require.NoError(t, err)
				require.NoError(t, r.runSteps(3))
			}
			if equal := r.equalState(t); r.Rank() == 0 {
				state = equal
			}
		})
		return state
	}
	assertClose(t, stateOn(func(b compute.Backend) compute.Backend { return b }),
		stateOn(func(b compute.Backend) compute.Backend { return &opaque{b} }))
}

// If GoMLX alone ever takes an assignment, the adapter should follow it with its own graphs.
func TestADeviceAssignmentIsRefusedAsByGoMLXButWithTheRemedy(t *testing.T) {
	alone, err := fixture.NewTrainer(fixture.NewStore(1), fixture.Model, fixture.Adam(), 0)
	require.NoError(t, err)
	_, err = train.NewLoop(alone.WithDeviceAssignment(0)).RunSteps(epoch, 1)
	assert.ErrorContains(t, err, "doesn't have a distribution strategy")

	onRanks(t, 1, func(r *rank) {
		r.makeLoop(t, fixture.Model, 0)
		r.trainer.WithDeviceAssignment(1)
		assertFails(t, r.runSteps(1), c10d.ErrInvalid, "visible_devices")
	})
}
