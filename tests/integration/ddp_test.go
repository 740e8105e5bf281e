package integration_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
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

// The gradients are of a size at which the host and a device are averaged in different ways.
func TestDDPWithOneRankOnTheHostAndOneOnADevice(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		const n = 16 << 10
		device := []tensor.Device{tensor.CPU, tensor.Virtual(0)}[g.Rank()]
		var module ddp.Module
		for _, name := range []string{"first", "second"} {
			p := ddp.Param{Name: name}
			for _, each := range []*tensor.Tensor{&p.Value, &p.Grad} {
				var err error
				*each, err = tensor.New(device, tensor.Float64, n)
				require.NoError(t, err)
			}
			require.NoError(t, tensor.Copy(p.Grad, tensor.Of(slices.Repeat([]float64{float64(2 * g.Rank())}, n))))
			module.Params = append(module.Params, p)
		}
		d, err := ddp.New(t.Context(), g, module, ddp.Config{})
		require.NoError(t, err)
		require.NoError(t, d.Sync(t.Context()))
		for _, p := range module.Params {
			require.Equal(t, slices.Repeat([]float64{1}, n), ddptest.Read(t, p.Grad))
		}
		require.NoError(t, d.Close())
	})
}
