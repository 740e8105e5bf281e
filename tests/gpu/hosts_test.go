//go:build gpu

package gpu

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/netns"
)

// onHosts calls fn on ranks that are divided among network namespaces, and returns NCCL's launches.
func onHosts(t *testing.T, cfg c10d.Config, hostOfRank []int, fn func(testing.TB, *c10d.Group)) int64 {
	t.Helper()
	needDoubles(t)
	if cfg.Size = len(hostOfRank); isChild() {
		runRank(t, cfg, fn)
		t.SkipNow() // only the parent has the count
	}
	require.NoError(t, netns.Check())
	expectNoLeak(t)
	hosts := netns.NewNetwork(t, hostOfRank[cfg.Size-1]+1)
	var ranks []*exec.Cmd
	return launchesOf(func() {
		for rank, host := range hostOfRank {
			argv := hosts[host].Enter(thisTest(t)...)
			ranks = append(ranks, start(t, []string{childSetting(rank, "tcp://"+hosts[0].IPv4+":"+netns.StorePort)}, argv[0], argv[1:]...))
		}
		awaitRanks(t, ranks)
	})
}

var layouts = [][]int{{0, 1}, {0, 0, 1}}

func TestConformanceAcrossHosts(t *testing.T) {
	for _, layout := range layouts {
		t.Run(fmt.Sprint(layout), func(t *testing.T) {
			assert.Positive(t, onHosts(t, c10d.Config{Backend: "nccl"}, layout, ncclSuite.TestRank))
		})
	}
}

func TestAutoTakesNCCLAcrossHosts(t *testing.T) {
	for _, layout := range layouts {
		for _, skip := range []bool{false, true} {
			t.Run(fmt.Sprint(layout, " SkipCallCheck=", skip), func(t *testing.T) {
				assert.EqualValues(t, len(layout), onHosts(t, c10d.Config{Backend: "auto", SkipCallCheck: skip}, layout, comeLateToGPUs))
			})
		}
	}
}

// Each of the two ranks sees the other's host vanish.
func TestNCCLNamesAVanishedHost(t *testing.T) {
	onHosts(t, c10d.Config{Backend: "nccl", HostTimeout: 2 * time.Second}, []int{0, 1}, func(t testing.TB, g *c10d.Group) {
		x := on(t, gpuOf(g.Rank()), float32(1))
		require.NoError(t, allReduce(t.Context(), g, x))
		var err error
		if g.Rank() == 0 {
			err = allReduce(t.Context(), g, x)
		} else {
			require.NoError(t, exec.Command("ip", "link", "set", "eth0", "down").Run())
			_, err = g.Recv(t.Context(), x, 0, 0)
		}
		assert.ErrorIs(t, err, c10d.ErrPeerLost)
		assert.ErrorContains(t, err, fmt.Sprintf("rank %d has vanished", 1-g.Rank()))
	})
}
