package raw_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
)

func TestAdoptedMemoryIsReleasedOnceAndAfterItsLastHold(t *testing.T) {
	var releases atomic.Int32
	x := raw.Tensor{}.Adopt(func() error {
		releases.Add(1)
		return nil
	})
	require.NoError(t, x.Retain())

	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			if x.Retain() == nil {
				defer x.Release()
			}
			assert.NoError(t, x.Free())
		})
	}
	users.Wait()
	assert.Zero(t, releases.Load())
	require.ErrorIs(t, x.Retain(), fault.ErrInvalid)

	x.Release()
	require.NoError(t, x.Free())
	assert.EqualValues(t, 1, releases.Load())
}
