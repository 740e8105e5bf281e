//go:build backends

package integration_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/netns"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

type host = netns.Host

func needNamespaces(t *testing.T) { proctest.Need(t, netns.Check(), "") }

func newHost(t *testing.T) host {
	needNamespaces(t)
	return netns.NewHost(t)
}

func newNetwork(t *testing.T, n int) []host {
	needNamespaces(t)
	return netns.NewNetwork(t, n)
}

func command(t testing.TB, argv []string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// serveStoreOn serves the job's store on a host, and returns the variables that say so, but for MASTER_ADDR.
func serveStoreOn(t *testing.T, h host) []string {
	h.ServeStore(t)
	return []string{"TORCHELASTIC_USE_AGENT_STORE=True", "MASTER_PORT=" + netns.StorePort}
}

// placement is where a rank runs, and what it is told beyond its number.
type placement struct {
	host netns.Host
	env  []string
}

// startPlaced returns a command for each placement. The first one's host has the store.
func startPlaced(t *testing.T, argv []string, placements ...placement) []*exec.Cmd {
	job := append(serveStoreOn(t, placements[0].host), "MASTER_ADDR="+placements[0].host.IPv4, fmt.Sprint("WORLD_SIZE=", len(placements)))
	cmds := make([]*exec.Cmd, len(placements))
	for rank, s := range placements {
		cmds[rank] = rankCommand(t, s.host.Enter(argv...), slices.Concat(job, []string{fmt.Sprint("RANK=", rank)}, s.env)...)
	}
	return cmds
}

// layout gives the number of a rank's host. The numbers have no gaps.
type layout func(rank int) int

func inPairs(rank int) int     { return rank / 2 }
func alternating(rank int) int { return rank % 2 }
func firstAlone(rank int) int  { return min(rank, 1) }
func allApart(rank int) int    { return rank }

// place makes the hosts that n ranks need, and returns each rank's.
func (l layout) place(t *testing.T, n int) []host {
	count := 0
	for rank := range n {
		count = max(count, l(rank)+1)
	}
	network, hosts := newNetwork(t, count), make([]host, n)
	for rank := range hosts {
		hosts[rank] = network[l(rank)]
	}
	return hosts
}

// start returns a command for each of n ranks.
func (l layout) start(t *testing.T, n int, argv []string) []*exec.Cmd {
	var placements []placement
	for _, h := range l.place(t, n) {
		placements = append(placements, placement{host: h})
	}
	return startPlaced(t, argv, placements...)
}

// sentBytes is for a rank: it returns what its host has sent to the others so far.
func sentBytes(t testing.TB) int {
	output, err := command(t, []string{"ip", "-json", "-statistics", "link", "show", "eth0"}).Output()
	require.NoError(t, err)
	var links []struct {
		Stats64 struct{ Tx struct{ Bytes int } }
	}
	require.NoError(t, json.NewDecoder(bytes.NewReader(output)).Decode(&links))
	return links[0].Stats64.Tx.Bytes
}
