//go:build gpu

package gpu

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// panel is nil on real GPUs, and in a copy of this program that runs one rank.
var panel *gpudoubles.Panel

// The faults. A positive one is the code that the call returns.
const (
	stall              = -1
	failLater          = -2
	late               = -3
	cudaInvalidValue   = 1
	ncclSystemError    = 2
	cudaIllegalAddress = 700
)

func needDoubles(t *testing.T) {
	t.Helper()
	if !gpudoubles.InUse() {
		t.Skip("needs the doubles")
	}
}

// inject makes the next such call on a device faulty. The test fails if there is none.
func inject(t testing.TB, call string, d tensor.Device, fault int64) {
	panel.FaultCall = [48]byte{}
	copy(panel.FaultCall[:], call)
	panel.FaultDevice = int64(d.Index())
	panel.Fault.Store(fault)
	t.Cleanup(func() { assert.Zero(t, panel.Fault.Swap(0), "%s was not called", call) })
}

// expectNoLeak checks, at the end of a test on the doubles, that all that it made in NCCL is gone.
func expectNoLeak(t *testing.T) {
	if panel == nil {
		return
	}
	count := func() [3]int64 {
		return [3]int64{panel.Communicators.Load(), panel.UnusedIDs.Load(), panel.ReduceOps.Load()}
	}
	before := count()
	t.Cleanup(func() {
		assert.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Equal(t, before, count(), "communicators, unused ids and ops")
		}, proctest.Timeout, time.Millisecond)
	})
}

// launchesOf counts the NCCL kernels that fn launches.
func launchesOf(fn func()) int64 {
	before := panel.Launches.Load()
	fn()
	return panel.Launches.Load() - before
}
