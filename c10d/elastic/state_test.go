package elastic_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/tensor"
)

func TestALaterGenerationAllocatesNoCopyOfTheState(t *testing.T) {
	const stateBytes = 32 << 20
	large := func(m *member) {
		weights := make([]byte, stateBytes)
		m.state.Tensors = func() (map[string]tensor.Tensor, error) {
			return map[string]tensor.Tensor{"sum": tensor.Of(m.sum), "weights": tensor.Of(weights)}, nil
		}
	}
	j := newJob(t, 1, 2)
	a, b := j.start(large), j.start(large)
	j.awaitSize(a, b)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	close(b.leave)
	require.NoError(t, <-b.outcome)
	j.awaitSize(a)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(stateBytes/2))
	j.finish(a)
}
