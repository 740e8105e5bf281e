//go:build backends

package integration_test

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

func requireSum(t testing.TB, g *c10d.Group) {
	t.Helper()
	x := []int{1, g.Rank()}
	require.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Sum))
	require.Equal(t, []int{g.Size(), g.Size() * (g.Size() - 1) / 2}, x)
}

func TestAutoChoosesByHost(t *testing.T) {
	localRanks := map[string][4]int{ // all 0 where the ranks are apart
		"shm": {0, 1, 2, 3}, "shm+gloo": {0, 0, 1, 1}, "shm+fabric": {0, 0, 1, 1}, "shm+mpi": {0, 1, 0, 1},
	}
	for want, p := range map[string]platform{
		"shm":        openMPI4.platform("auto"),
		"gloo":       overGloo("", "auto", allApart),
		"shm+gloo":   overGloo("", "auto", alternating),
		"shm+mpi":    autoOverMPI,
		"fabric":     debianFabric.onHosts("", "auto", allApart),
		"shm+fabric": condaFabric.onHosts("", "auto", alternating),
	} {
		t.Run(want, func(t *testing.T) {
			p.run(t, 4, func(t testing.TB, g *c10d.Group) {
				assert.Equal(t, want, g.Backend())
				assert.Equal(t, localRanks[want][g.Rank()], g.LocalRank())
				requireSum(t, g)
			})
		})
	}
}

func TestAutoPrefersFabricToGlooIfAllRanksHaveIt(t *testing.T) {
	for name, c := range map[string]struct {
		want   string
		second []string
	}{
		"both have it":           {"fabric", nil},
		"one lacks it":           {"gloo", []string{withoutFabric}},
		"one is set up for Gloo": {"gloo", []string{"GLOO_SOCKET_IFNAME=eth0"}},
	} {
		t.Run(name, func(t *testing.T) {
			if !isRank() {
				proctest.Need(t, backendError("fabric"), "run scripts/install-libfabric.sh")
			}
			placed("auto", func(_ *testing.T, a, b host) []placement {
				return []placement{{host: a}, {host: b, env: c.second}}
			}).run(t, 2, func(t testing.TB, g *c10d.Group) {
				assert.Equal(t, c.want, g.Backend())
				requireSum(t, g)
			})
		})
	}
}

func TestSubgroupsChooseByTheirOwnHosts(t *testing.T) {
	overGloo("", "auto", inPairs).run(t, 4, func(t testing.TB, g *c10d.Group) {
		for _, want := range []struct {
			backend string
			color   layout
		}{{"shm", inPairs}, {"gloo", alternating}} {
			half, err := g.Split(t.Context(), want.color(g.Rank()), 0)
			require.NoError(t, err)
			assert.Equal(t, want.backend, half.Backend())
			requireSum(t, half)
		}
		require.NoError(t, g.Barrier(t.Context()))
	})
}

// placed is a backend on Gloo or libfabric, with ranks that `placements` spreads over two hosts.
func placed(backend string, placements func(t *testing.T, first, second host) []placement) platform {
	return platform{backend: backend, launch: func(t *testing.T, _ int, argv []string) []*exec.Cmd {
		if backend == "fabric" {
			argv = debianFabric.rank(t, argv)
		} else {
			proctest.Need(t, glooError(), "")
		}
		hosts := newNetwork(t, 2)
		return startPlaced(t, argv, placements(t, hosts[0], hosts[1])...)
	}}
}

func via(h host, masterAddr string) placement {
	return placement{h, []string{"MASTER_ADDR=" + masterAddr}}
}

func TestRanksMayReachTheStoreByAnyAddress(t *testing.T) {
	for name, placements := range map[string]func(a, b host) []placement{
		"IPv6":          func(a, b host) []placement { return []placement{via(a, a.IPv6), via(a, a.IPv6), via(b, a.IPv6)} },
		"IPv4-first":    func(a, b host) []placement { return []placement{via(a, a.IPv4), via(a, a.IPv6), via(b, a.IPv6)} },
		"IPv6-first":    func(a, b host) []placement { return []placement{via(a, a.IPv6), via(a, a.IPv4), via(b, a.IPv4)} },
		"loopback":      func(a, b host) []placement { return []placement{via(a, "127.0.1.1"), via(a, "::1"), via(b, a.IPv4)} },
		"only-loopback": func(a, _ host) []placement { return []placement{via(a, "127.0.0.1"), via(a, "::1"), via(a, a.IPv4)} },
	} {
		for backend := range interfaceVariables {
			t.Run(backend+"-"+name, func(t *testing.T) {
				placed(backend, func(t *testing.T, a, b host) []placement {
					a.EnableIPv6(t)
					b.EnableIPv6(t)
					return placements(a, b)
				}).run(t, 3, requireSum)
			})
		}
	}
}

var interfaceVariables = map[string]string{"gloo": "GLOO_SOCKET_IFNAME", "fabric": "FI_TCP_IFACE"}

func TestRanksUseTheInterfaceThatTheyAreGiven(t *testing.T) {
	const bytes = 4 << 20
	for backend, variable := range interfaceVariables {
		t.Run(backend, func(t *testing.T) {
			placed(backend, func(t *testing.T, a, b host) []placement {
				a.IP(t, "link add fast0 up type veth peer name fast0 netns "+b.Namespace, "address add 198.51.100.1/24 dev fast0")
				b.IP(t, "address add 198.51.100.2/24 dev fast0", "link set fast0 up")
				return []placement{{a, []string{variable + "=fast0"}}, {b, []string{variable + "= fast0,eth0"}}}
			}).run(t, 2, func(t testing.TB, g *c10d.Group) {
				require.NoError(t, g.AllReduce(t.Context(), tensor.Of(make([]byte, bytes)), c10d.Sum))
				assert.Less(t, sentBytes(t), bytes/10, "bytes on eth0")
			})
		})
	}
}

// refuses is for a job whose ranks must all fail in Init.
func (p platform) refuses(t *testing.T, n int, check func(t *testing.T, err error)) {
	if !isRank() {
		superviseJob(t, p.launch(t, n, rankArgv(t)), n, nil)
		return
	}
	_, err := p.join(t.Context())
	check(t, err)
	reportPass(t)
}

func TestEveryRankLearnsOfOneBadInterface(t *testing.T) {
	for backend, variable := range interfaceVariables {
		t.Run(backend, func(t *testing.T) {
			placed(backend, func(_ *testing.T, a, b host) []placement {
				return []placement{{host: a}, {b, []string{variable + "=eth7"}}}
			}).refuses(t, 2, func(t *testing.T, err error) {
				require.ErrorIs(t, err, c10d.ErrUnavailable)
				require.ErrorContains(t, err, variable+"=eth7")
			})
		})
	}
}

// The link is so slow that the victim cannot be anywhere but in the middle of its message.
func TestFaultsInTheMiddleOfALargeTransfer(t *testing.T) {
	for _, backend := range []string{"fabric", "gloo", "auto"} {
		p := placed(backend, func(t *testing.T, a, b host) []placement {
			for _, h := range []host{a, b} {
				throttle := h.Enter("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "40mbit", "burst", "128k", "latency", "50ms")
				proctest.Need(t, command(t, throttle).Run(), "the kernel must have the tbf queue")
			}
			return []placement{{host: a}, {host: a}, {host: b}, {host: b}}
		})
		for _, victim := range []int{2, 3} { // in auto, the leader of its host and a follower
			for signal, want := range map[syscall.Signal]error{syscall.SIGKILL: c10d.ErrPeerLost, syscall.SIGSTOP: context.DeadlineExceeded} {
				t.Run(fmt.Sprintf("%s-victim=%d-signal=%d", backend, victim, signal), func(t *testing.T) {
					p.runLosing(t, 4, []int{victim}, func(t testing.TB, g *c10d.Group) {
						failMidway(t, g, victim, signal, want)
					})
				})
			}
		}
	}
}

func failMidway(t testing.TB, g *c10d.Group, victim int, signal syscall.Signal, want error) {
	others, x := survivors(t, g, victim), make([]int32, 16<<20)
	timeout := testTimeout
	if signal == syscall.SIGSTOP {
		timeout = 4 * time.Second
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	if g.Rank() == victim {
		g.AllReduceAsync(t.Context(), tensor.Of(x), c10d.Sum)
		for sentBytes(t) < 256<<10 {
			time.Sleep(10 * time.Millisecond)
		}
		signalSelf(signal)
		select {}
	}
	requireFault(t, g.AllReduce(ctx, tensor.Of(x), c10d.Sum), want, victim)

	for i := range x {
		x[i] = -1
	}
	requireSum(t, others)
	require.False(t, slices.Contains(x, 0), "data came after the call had returned")
}

func TestSkipCallCheck(t *testing.T) {
	onEach(t, func(t *testing.T, p platform) {
		p.run(t, 3, func(t testing.TB, _ *c10d.Group) {
			g, err := c10d.Init(t.Context(), c10d.Config{Backend: p.backend, Timeout: testTimeout, SkipCallCheck: true})
			require.NoError(t, err)
			suite := p.suite
			suite.Skip = func(name string) bool { return !strings.HasPrefix(name, "collectives/") }
			suite.TestRank(t, g)
			require.NoError(t, g.Close())
		})
	}, named("fabric", "gloo", "mpi-mpich5", "auto-pairs"))
}
