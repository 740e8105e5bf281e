//go:build gpu

package gpu

import (
	"testing"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/ddptest"
)

// With fewer than four GPUs some are shared, and with one the module is not split.
func TestDDPOnTwoGPUsPerRank(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		ddptest.CheckTwoDevices(t, g, gpuOf(g.Rank()), gpuOf(g.Rank()+g.Size()))
	})
}

func TestDDPReplicateAndCompress(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		ddptest.CheckReplicate(t, g, gpuOf(g.Rank()))
		ddptest.CheckCompression(t, g, gpuOf(g.Rank()))
	})
}
