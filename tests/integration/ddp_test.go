package integration_test

import (
	"testing"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/ddptest"
	"github.com/goc10d/goc10d/tensor"
)

func TestDDPOnTwoVirtualDevices(t *testing.T) {
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		ddptest.CheckTwoDevices(t, g, tensor.Virtual(2*g.Rank()), tensor.Virtual(2*g.Rank()+1))
	})
}

func TestDDPReplicateAndCompress(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, device := range []tensor.Device{tensor.CPU, tensor.Virtual(g.Rank())} {
			ddptest.CheckReplicate(t, g, device)
			ddptest.CheckCompression(t, g, device)
		}
	})
}
