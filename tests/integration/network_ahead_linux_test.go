//go:build backends

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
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

var flatNetworks = named("fabric", "gloo", "mpi-openmpi4", "mpi-mpich5")

func TestDataCrossesTheNetworkAfterItsGiverHasClosed(t *testing.T) {
	const calls = 20
	onAll(t, 5, func(t testing.TB, g *c10d.Group) {
		ctx, own := t.Context(), split(t, g)
		run := func() {
			for i := range calls {
				x := []int{i - g.Rank()}
				require.NoError(t, own.Broadcast(ctx, tensor.Of(x), 0))
				assert.Equal(t, []int{i}, x)
			}
		}
		if g.Rank() == 0 {
			run()
			require.NoError(t, errors.Join(own.Send(ctx, tensor.Of([]int{7}), 3, 0), own.Close()))
		}
		if require.NoError(t, g.Barrier(ctx)); g.Rank() == 0 {
			return
		}
		run()
		if x := []int{0}; g.Rank() == 3 {
			require.NoError(t, own.RecvAsync(ctx, tensor.Of(x), 0, 0).Wait())
			assert.Equal(t, []int{7}, x)
		}
		require.NoError(t, own.Close())
	}, flatNetworks)
}

func TestAGiverLearnsAtCloseThatItsTakerHasLeft(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, own := t.Context(), split(t, g)
		var err error
		if g.Rank() == 0 {
			require.NoError(t, own.Reduce(ctx, tensor.Of(make([]int32, 3)), c10d.Sum, 1))
		}
		for _, closer := range []int{1, 0} {
			if require.NoError(t, g.Barrier(ctx)); g.Rank() == closer {
				err = own.Close()
			}
		}
		if g.Rank() == 0 { // the taker may have closed before the data came
			assert.ErrorContains(t, err, "rank 1 closed the group before call 1, Reduce(3 x int32")
		}
	}, flatNetworks)
}

// Of 4 ranks, rank 0 is no neighbour of the slow one, and waits for a rank that only waits itself.
func TestEachCallOfASlowTakerOnTheNetworkGetsTheWholeTimeout(t *testing.T) {
	const timeout, calls, slow = 2 * time.Second, 20, 3
	catchUp := func(t testing.TB, world *c10d.Group) {
		g := withTimeout(t, world, timeout)
		for range calls {
			if g.Rank() == slow {
				time.Sleep((timeout + time.Second) / calls)
			}
			require.NoError(t, g.Broadcast(t.Context(), tensor.Of([]int{0}), 0))
		}
		require.NoError(t, errors.Join(g.Barrier(t.Context()), g.Close()))
	}
	onEach(t, func(t *testing.T, p platform) {
		t.Parallel()
		p.run(t, 4, catchUp)
	}, named("fabric", "gloo", "mpi-openmpi4"))
}

func TestEachReceiveOfASlowPeerOnTheNetworkGetsTheWholeTimeout(t *testing.T) {
	const timeout, messages, slow = 2 * time.Second, 12, 4
	catchUp := func(t testing.TB, world *c10d.Group) {
		g, x := withTimeout(t, world, timeout), tensor.Of([]int{0})
		for i := range messages {
			if g.Rank() == 0 {
				require.NoError(t, g.Send(t.Context(), x, 1, 0))
				continue
			}
			if i < slow {
				time.Sleep((timeout + time.Second) / slow)
			}
			_, err := g.Recv(t.Context(), x, 0, 0)
			require.NoError(t, err)
		}
		require.NoError(t, errors.Join(g.Barrier(t.Context()), g.Close()))
	}
	onEach(t, func(t *testing.T, p platform) {
		t.Parallel()
		p.run(t, 2, catchUp)
	}, named("fabric", "gloo", "mpi-openmpi4"))
}

func TestALongSendBehindShortOnesOnTheNetworkGetsTheWholeTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	catchUp := func(t testing.TB, world *c10d.Group) { sendLongBehindShort(t, withTimeout(t, world, timeout), timeout) }
	onEach(t, func(t *testing.T, p platform) {
		t.Parallel()
		p.run(t, 2, catchUp)
	}, named("fabric", "gloo", "mpi-openmpi4"))
}

func TestATakerThatStopsCatchingUpCausesADeadline(t *testing.T) {
	const timeout = 2 * time.Second
	onAll(t, 2, func(t testing.TB, world *c10d.Group) {
		g := withTimeout(t, world, timeout)
		for range 6 - 3*g.Rank() {
			time.Sleep(time.Duration(g.Rank()) * timeout / 10)
			require.NoError(t, g.Broadcast(t.Context(), tensor.Of([]int{0}), 0))
		}
		if g.Rank() == 0 {
			requireFault(t, g.Barrier(t.Context()), context.DeadlineExceeded, 1)
		}
		require.NoError(t, errors.Join(world.Barrier(t.Context()), g.Close()))
	}, named("fabric"))
}

// The sends return while seconds of data are still in the kernel.
func TestCloseWaitsWhileItsDataCrossesASlowLink(t *testing.T) {
	const messages, bytes = 7, 100_000
	for _, backend := range []string{"fabric", "gloo"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			placed(backend, func(t *testing.T, a, b host) []placement {
				throttle := b.Enter(strings.Fields("tc qdisc add dev eth0 root tbf rate 900kbit burst 16k latency 2s")...)
				proctest.Need(t, command(t, throttle).Run(), "the kernel must have the tbf queue")
				return []placement{{host: a}, {host: b}}
			}).run(t, 2, func(t testing.TB, world *c10d.Group) {
				ctx, g, x := t.Context(), split(t, world), make([]byte, bytes)
				before := sentBytes(t)
				for i := range byte(messages) {
					want := slices.Repeat([]byte{i}, bytes)
					if g.Rank() == 1 {
						require.NoError(t, g.Send(ctx, tensor.Of(want), 0, 0))
						continue
					}
					_, err := g.Recv(ctx, tensor.Of(x), 1, 0)
					require.NoError(t, err)
					require.True(t, slices.Equal(want, x), "message %d", i)
				}
				if require.NoError(t, g.Close()); g.Rank() == 1 {
					assert.Greater(t, sentBytes(t)-before, messages*bytes, "bytes that have left the host")
				}
			})
		})
	}
}

var waysToGive = map[string]func(context.Context, *c10d.Group) error{
	"Send": func(ctx context.Context, g *c10d.Group) error { return g.Send(ctx, tensor.Of([]int{0}), 1, 0) },
	"Broadcast": func(ctx context.Context, g *c10d.Group) error {
		return g.Broadcast(ctx, tensor.Of([]int{0}), 0)
	},
}

// closeAfterLosingTheTaker has rank 0 use a group, and close it once rank 1 has got the signal.
func closeAfterLosingTheTaker(t *testing.T, signal syscall.Signal, use rankFunc, check func(testing.TB, error)) {
	onEach(t, func(t *testing.T, p platform) {
		t.Parallel()
		p.withEnv("C10D_HOST_TIMEOUT=5s").runLosing(t, 2, []int{1}, func(t testing.TB, world *c10d.Group) {
			g, pid := split(t, world), []int{os.Getpid()}
			use(t, g)
			if require.NoError(t, world.AllReduce(t.Context(), tensor.Of(pid), c10d.Sum)); g.Rank() == 1 {
				signalSelf(signal)
				select {}
			}
			if signal == syscall.SIGKILL {
				requireFault(t, world.Barrier(t.Context()), c10d.ErrPeerLost, 1)
			} else {
				proctest.AwaitState(t, 'T', pid[0]-os.Getpid())
			}
			check(t, g.Close())
		})
	}, named("fabric", "gloo"))
}

func TestAGiverLearnsAtCloseThatItsTakerIsLost(t *testing.T) {
	for name, give := range waysToGive {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
			t.Run(fmt.Sprintf("%s-signal=%d", name, signal), func(t *testing.T) {
				t.Parallel()
				closeAfterLosingTheTaker(t, signal, func(t testing.TB, g *c10d.Group) {
					if g.Rank() == 0 {
						require.NoError(t, give(t.Context(), g))
					}
				}, func(t testing.TB, err error) {
					require.ErrorIs(t, err, c10d.ErrPeerLost)
					require.Regexp(t, "rank 1 .*, and may not have", err)
				})
			})
		}
	}
}

func TestCloseDoesNotReportALostPeerThatIsKnownToHaveTakenAll(t *testing.T) {
	closeAfterLosingTheTaker(t, syscall.SIGKILL, func(t testing.TB, g *c10d.Group) {
		ctx, x := t.Context(), tensor.Of([]int{0})
		err := g.SendRecv(ctx, x, 1-g.Rank(), tensor.Of([]int{0}), 1-g.Rank(), 0)
		require.NoError(t, errors.Join(err, g.Broadcast(ctx, x, 0), g.Reduce(ctx, x, c10d.Sum, 0)))
	}, func(t testing.TB, err error) { require.NoError(t, err) })
}

// Of 12 ranks, rank 0 has never been linked to rank 5.
func TestASendToARankThatWasNeverReachedAndHasDiedFails(t *testing.T) {
	const victim = 5
	debianFabric.onOneHost().runLosing(t, 12, []int{victim}, func(t testing.TB, world *c10d.Group) {
		g := split(t, world)
		others := survivors(t, world, victim)
		if others == nil {
			die()
		}
		requireFault(t, world.Barrier(t.Context()), c10d.ErrPeerLost, victim)
		if require.NoError(t, others.Barrier(t.Context())); world.Rank() == 0 {
			requireFault(t, g.Send(t.Context(), tensor.Of([]int{1}), victim, 0), c10d.ErrPeerLost, victim)
		}
		require.NoError(t, others.Barrier(t.Context()))
	})
}

// The messages have more parts than are ever in flight, and are received in another order than they are sent.
func TestLongMessagesWithManyPartsInFlightDoNotMix(t *testing.T) {
	lengths := []int{5_000_003, 70_001, 2_700_000}
	message := func(rank, tag int) []int32 {
		x := make([]int32, lengths[tag])
		for i := range x {
			x[i] = int32(i*7 + rank + 2*tag)
		}
		return x
	}
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		peer, got := 1-g.Rank(), make([][]int32, len(lengths))
		var works []*c10d.Work
		for tag := range lengths {
			works = append(works, g.SendAsync(t.Context(), tensor.Of(message(g.Rank(), tag)), peer, tag))
		}
		for tag, length := range slices.Backward(lengths) {
			got[tag] = make([]int32, length)
			works = append(works, g.RecvAsync(t.Context(), tensor.Of(got[tag]), peer, tag))
		}
		require.NoError(t, c10d.WaitAll(works...))
		for tag := range lengths {
			assert.True(t, slices.Equal(message(peer, tag), got[tag]), "tag %d", tag)
		}
	}, named("fabric", "gloo"))
}
