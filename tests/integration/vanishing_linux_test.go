//go:build backends

package integration_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// acrossHosts runs the test on the backends, with a host timeout. The jobs mostly sleep, so they run at once.
func acrossHosts(t *testing.T, l layout, timeout time.Duration, test func(*testing.T, platform), backends ...string) {
	t.Parallel()
	for _, backend := range backends {
		p := map[string]platform{
			"fabric": debianFabric.onHosts("", "fabric", l), "fabric-conda": condaFabric.onHosts("", "fabric", l),
			"gloo": overGloo("", "gloo", l), "auto": debianFabric.onHosts("", "auto", l),
		}[backend]
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			test(t, p.withEnv(fmt.Sprint("C10D_HOST_TIMEOUT=", timeout)))
		})
	}
}

// setLink is for a rank: it takes its host's link "down" or "up". No peer is told.
func setLink(t testing.TB, state string) {
	require.NoError(t, command(t, []string{"ip", "link", "set", "eth0", state}).Run())
}

// vanish is for the ranks of a host, once the others have sent their word that they need nothing more.
func vanish(t testing.TB, g *c10d.Group, last int, others ...int) {
	if g.Rank() == last {
		for _, rank := range others {
			_, err := g.Recv(t.Context(), tensor.Of([]int{0}), rank, 0)
			require.NoError(t, err)
		}
		setLink(t, "down")
	}
	time.Sleep(testTimeout)
}

func letVanish(t testing.TB, g *c10d.Group, last int) {
	require.NoError(t, g.Send(t.Context(), tensor.Of([]int{0}), last, 0))
}

func assertVanished(t testing.TB, err error, address string, ranks ...int) {
	t.Helper()
	if assert.ErrorIs(t, err, c10d.ErrPeerLost) {
		peer := outcomeOf(err).Peer
		assert.Contains(t, ranks, peer, "the peer in: %v", err)
		// On fabric, a new connection to the host may time out first.
		assert.Regexp(t, fmt.Sprintf(`rank %d (has vanished: .*its host ".*" at|.*connecting to) %s\b`, peer, address), err.Error())
	}
}

func TestEveryCallNamesAVanishedHost(t *testing.T) {
	short, long := func() tensor.Tensor { return tensor.Of([]int{0}) }, func() tensor.Tensor { return tensor.Of(make([]byte, 4<<20)) }
	calls := []func(context.Context, *c10d.Group) error{
		func(ctx context.Context, g *c10d.Group) error { return g.Barrier(ctx) },
		func(ctx context.Context, g *c10d.Group) error { return g.AllReduce(ctx, long(), c10d.Sum) },
		func(ctx context.Context, g *c10d.Group) error { return g.Broadcast(ctx, short(), 5) },
		func(ctx context.Context, g *c10d.Group) error { return g.Send(ctx, long(), 5, 0) },
		func(ctx context.Context, g *c10d.Group) error { return g.RecvAsync(ctx, short(), 5, 0).Wait() },
		func(ctx context.Context, g *c10d.Group) error {
			_, err := g.Recv(ctx, short(), c10d.AnySource, 0)
			return err
		},
		func(ctx context.Context, g *c10d.Group) error {
			_, err := g.Subgroup(ctx, "forming", []int{0, 1, 2, 3, 4, 5})
			return err
		},
	}
	acrossHosts(t, inPairs, 2*time.Second, func(t *testing.T, p platform) {
		p.runLosing(t, 6, []int{4, 5}, func(t testing.TB, g *c10d.Group) {
			groups := make([]*c10d.Group, len(calls))
			for i := range groups {
				var err error
				groups[i], err = g.Split(t.Context(), 0, 0)
				require.NoError(t, err)
			}
			if g.Rank() == 4 {
				letVanish(t, g, 5)
			}
			if g.Rank() >= 4 {
				vanish(t, g, 5, 0, 1, 2, 3, 4)
			}
			letVanish(t, g, 5)
			var running sync.WaitGroup
			for i, call := range calls {
				running.Go(func() { assertVanished(t, call(t.Context(), groups[i]), "192.0.2.3", 4, 5) })
			}
			running.Wait()

			// As after a death, the others can go on without the host.
			others, err := g.Subgroup(t.Context(), "others", []int{0, 1, 2, 3})
			require.NoError(t, err)
			requireSum(t, others)
			assertVanished(t, g.Barrier(t.Context()), "192.0.2.3", 4, 5)
			requireSum(t, others)
		})
	}, "fabric", "gloo", "auto")
}

func TestAHostVanishesInTheMiddleOfATransfer(t *testing.T) {
	acrossHosts(t, allApart, 2*time.Second, func(t *testing.T, p platform) {
		p.runLosing(t, 2, []int{1}, func(t testing.TB, g *c10d.Group) {
			x := tensor.Of(make([]byte, 16<<20))
			if g.Rank() == 0 {
				assertVanished(t, g.Broadcast(t.Context(), x, 1), "192.0.2.2", 1)
				return
			}
			throttle := []string{"tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "10mbit", "burst", "128k", "latency", "50ms"}
			require.NoError(t, command(t, throttle).Run())
			g.BroadcastAsync(t.Context(), x, 1)
			for sentBytes(t) < 256<<10 {
				time.Sleep(10 * time.Millisecond)
			}
			vanish(t, g, 1)
		})
	}, "fabric", "gloo")
}

// Rank 2 never comes, so the others wait in Init. Rank 0 serves the store.
func TestInitNamesAVanishedHost(t *testing.T) {
	t.Parallel()
	for victim, host := range []string{`192\.0\.2\.1`, `its host ".*"`} {
		t.Run(fmt.Sprint("victim=", victim), func(t *testing.T) {
			t.Parallel()
			if !isRank() {
				var cmds []*exec.Cmd
				for rank, h := range newNetwork(t, 2) {
					cmds = append(cmds, rankCommand(t, h.Enter(rankArgv(t)...), fmt.Sprint("RANK=", rank), "WORLD_SIZE=3",
						"MASTER_ADDR=192.0.2.1", "MASTER_PORT=29500", "C10D_HOST_TIMEOUT=2s"))
				}
				superviseJob(t, cmds, 2, []int{victim})
				return
			}
			if os.Getenv("RANK") == fmt.Sprint(victim) {
				go func() { _, _ = c10d.Init(t.Context(), c10d.Config{}) }()
				for sentBytes(t) < 1000 {
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(time.Second) // in which both ranks arrive
				setLink(t, "down")
				time.Sleep(testTimeout)
			}
			_, err := c10d.Init(t.Context(), c10d.Config{Timeout: testTimeout})
			requireFault(t, err, c10d.ErrPeerLost, victim)
			assert.Regexp(t, host, err)
			reportPass(t)
		})
	}
}

// Ranks 0 and 3 of 8 have no link of their own at first.
func TestTheLastTwoRanksWatchEachOther(t *testing.T) {
	acrossHosts(t, allApart, 2*time.Second, func(t *testing.T, p platform) {
		p.runLosing(t, 8, []int{3}, func(t testing.TB, g *c10d.Group) {
			if g.Rank() != 0 && g.Rank() != 3 {
				return
			}
			time.Sleep(2 * time.Second) // in which the others leave
			if g.Rank() == 3 {
				vanish(t, g, 3, 0)
			}
			letVanish(t, g, 3)
			_, err := g.Recv(t.Context(), tensor.Of([]int{0}), 3, 0)
			assertVanished(t, err, "192.0.2.4", 3)
		})
	}, "fabric")
}

func TestCloseNamesAVanishedHostThatItGaveData(t *testing.T) {
	acrossHosts(t, allApart, 2*time.Second, func(t *testing.T, p platform) {
		p.runLosing(t, 2, []int{1}, func(t testing.TB, g *c10d.Group) {
			pair, err := g.Split(t.Context(), 0, 0)
			require.NoError(t, err)
			if g.Rank() == 1 {
				vanish(t, g, 1, 0)
			}
			letVanish(t, g, 1)
			time.Sleep(time.Second)
			if err = pair.Send(t.Context(), tensor.Of([]int{0}), 1, 0); err == nil {
				err = pair.Close()
			}
			assertVanished(t, err, "192.0.2.2", 1)
			_ = pair.Close() // with the same error
			assertVanished(t, g.Barrier(t.Context()), "192.0.2.2", 1)
		})
	}, "fabric", "gloo")
}

// The host's kernel forgets its connections and listeners while the link is down.
func TestAHostThatRestartsWithinTheTimeoutIsNamed(t *testing.T) {
	acrossHosts(t, allApart, 5*time.Second, func(t *testing.T, p platform) {
		p.runLosing(t, 2, []int{1}, func(t testing.TB, g *c10d.Group) {
			if g.Rank() == 0 {
				letVanish(t, g, 1)
				_, err := g.Recv(t.Context(), tensor.Of([]int{0}), 1, 0)
				assertVanished(t, err, "192.0.2.2", 1)
				return
			}
			_, err := g.Recv(t.Context(), tensor.Of([]int{0}), 0, 0)
			require.NoError(t, err)
			time.Sleep(500 * time.Millisecond) // for the last acknowledgements
			setLink(t, "down")
			for fd := range 1000 {
				_ = syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1}) // most are no sockets
			}
			require.NoError(t, syscall.Exec("/bin/sh", []string{"sh", "-c", "ip link set eth0 up && exec sleep 100"}, os.Environ()))
		})
	}, "fabric")
}

func TestAStoppedRankHasNotVanished(t *testing.T) {
	acrossHosts(t, allApart, 2*time.Second, func(t *testing.T, p platform) {
		p.run(t, 2, func(t testing.TB, g *c10d.Group) {
			x := tensor.Of(make([]byte, 8<<20))
			if g.Rank() == 0 {
				require.NoError(t, g.Barrier(t.Context()))
				time.Sleep(500 * time.Millisecond)
				for range 8 { // more than the receiver's socket holds
					require.NoError(t, g.Send(t.Context(), tensor.Of(make([]byte, 100<<10)), 1, 0))
				}
			} else {
				require.NoError(t, g.Barrier(t.Context()))
				require.NoError(t, command(t, []string{"sh", "-c", "kill -STOP $PPID; sleep 6; kill -CONT $PPID"}).Run())
				for range 8 {
					_, err := g.Recv(t.Context(), tensor.Of(make([]byte, 100<<10)), 0, 0)
					require.NoError(t, err)
				}
			}
			require.NoError(t, g.AllReduce(t.Context(), x, c10d.Sum))
		})
	}, "fabric", "gloo")
}

// During the outage the ranks send on the connections that they have, and need new ones.
func TestAJobOutlastsALinkThatIsDownForHalfTheTimeout(t *testing.T) {
	acrossHosts(t, allApart, 8*time.Second, func(t *testing.T, p platform) {
		p.run(t, 4, func(t testing.TB, g *c10d.Group) {
			require.NoError(t, g.Barrier(t.Context()))
			time.Sleep(500 * time.Millisecond)
			if g.Rank() == 3 {
				setLink(t, "down")
				time.AfterFunc(4*time.Second, func() { setLink(t, "up") })
			} else {
				time.Sleep(300 * time.Millisecond)
			}
			receive := g.RecvAsync(t.Context(), tensor.Of(make([]byte, 1<<20)), 3-g.Rank(), 0)
			require.NoError(t, g.Send(t.Context(), tensor.Of(make([]byte, 1<<20)), 3-g.Rank(), 0))
			require.NoError(t, receive.Wait())
			requireSum(t, g)
		})
	}, "fabric", "fabric-conda", "gloo")
}

func TestCloseDeliversItsDataThroughAnOutage(t *testing.T) {
	acrossHosts(t, allApart, 20*time.Second, func(t *testing.T, p platform) {
		p.run(t, 2, func(t testing.TB, g *c10d.Group) {
			x := []int{g.Rank()}
			require.NoError(t, g.Barrier(t.Context()))
			if g.Rank() == 0 {
				_, err := g.Recv(t.Context(), tensor.Of(x), 1, 0)
				require.NoError(t, err)
				assert.Equal(t, 1, x[0])
				return
			}
			time.Sleep(500 * time.Millisecond)
			setLink(t, "down")
			time.AfterFunc(5500*time.Millisecond, func() { setLink(t, "up") })
			require.NoError(t, g.Send(t.Context(), tensor.Of(x), 0, 0))
		})
	}, "fabric")
}

// mpirun waits for all ranks, so the link comes back once the ranks on each side have named the other.
func TestAVanishedHostIsNamedOnMPI(t *testing.T) {
	t.Parallel()
	// Rank 2 reports in a file, since mpirun may end the job before that rank's output has crossed its link.
	passed := cmp.Or(os.Getenv("GOC10D_TEST_PASSED"), t.TempDir()+"/passed")
	p := autoOverMPI.withEnv("C10D_HOST_TIMEOUT=2s").withEnv("GOC10D_TEST_PASSED=" + passed)
	if !isRank() {
		superviseJob(t, p.launch(t, 3, rankArgv(t)), 2, nil)
		assert.FileExists(t, passed)
		return
	}
	g, err := p.join(t.Context())
	require.NoError(t, err)
	if g.Rank() < 2 {
		letVanish(t, g, 2)
		if g.Rank() == 1 {
			assertVanished(t, awaitDone(t, g), "192.0.2.2", 2)
		}
		assertVanished(t, g.Barrier(t.Context()), "192.0.2.2", 2)
		reportPass(t)
		return
	}
	for rank := range 2 {
		_, err = g.Recv(t.Context(), tensor.Of([]int{0}), rank, 0)
		require.NoError(t, err)
	}
	setLink(t, "down")
	if assertVanished(t, g.Close(), "192.0.2.1", 0, 1); !t.Failed() {
		require.NoError(t, os.WriteFile(passed, nil, 0o600))
	}
	time.Sleep(2 * time.Second)
	setLink(t, "up")
}

func TestDoneTellsOfAVanishedHost(t *testing.T) {
	acrossHosts(t, inPairs, 2*time.Second, func(t *testing.T, p platform) {
		p.runLosing(t, 4, []int{2, 3}, func(t testing.TB, g *c10d.Group) {
			sub := duplicate(t, g)
			if g.Rank() != 3 {
				letVanish(t, g, 3)
			}
			if g.Rank() >= 2 {
				vanish(t, g, 3, 0, 1, 2)
			}
			assertVanished(t, awaitDone(t, sub), "192.0.2.2", 2, 3)
			assertVanished(t, awaitDone(t, g), "192.0.2.2", 2, 3)
		})
	}, "fabric", "gloo", "auto")
}
