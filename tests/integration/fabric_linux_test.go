//go:build backends

package integration_test

import (
	"context"
	"fmt"
	"math/bits"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// traffic is the kernel's count for a rank's connections to other ranks. A short message is one segment.
type traffic struct{ connections, segments, bytes int }

func trafficNow(t testing.TB) (sum traffic) {
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range links {
		fd, _ := strconv.Atoi(filepath.Base(link))
		peer, _ := unix.Getpeername(fd)
		if address, ok := peer.(*unix.SockaddrInet4); !ok || fmt.Sprint(address.Port) == os.Getenv("MASTER_PORT") {
			continue
		}
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			sum.connections++
			sum.segments += int(info.Data_segs_out - info.Total_retrans)
			sum.bytes += int(info.Bytes_sent - info.Bytes_retrans)
		}
	}
	return sum
}

// trafficPerCall leaves out a first call, which makes the connections.
func trafficPerCall(t testing.TB, calls int, call func() error) (segments, bytes float64) {
	require.NoError(t, call())
	before := trafficNow(t)
	for range calls {
		require.NoError(t, call())
	}
	after := trafficNow(t)
	return float64(after.segments-before.segments) / float64(calls), float64(after.bytes-before.bytes) / float64(calls)
}

func TestCostsGrowWithTheLogarithmOfTheRanks(t *testing.T) {
	for _, size := range []int{4, 16, 64} {
		t.Run(fmt.Sprint("ranks=", size), func(t *testing.T) {
			debianFabric.onOneHost().run(t, size, func(t testing.TB, g *c10d.Group) {
				ctx, rounds := t.Context(), bits.Len(uint(size-1))
				one, all := tensor.Of([]int64{1}), tensor.Of(make([]int64, size))
				other := tensor.Of(make([]int64, size))
				for _, call := range []c10d.Call{
					{Kind: c10d.KindBarrier}, {Kind: c10d.KindBroadcast, Dst: one}, {Kind: c10d.KindAllReduce, Dst: one},
					{Kind: c10d.KindReduce, Dst: one}, {Kind: c10d.KindAllGather, Dst: all, Src: one},
					{Kind: c10d.KindReduceScatter, Dst: one, Src: all}, {Kind: c10d.KindAllToAll, Dst: all, Src: other},
					{Kind: c10d.KindGather, Dst: all, Src: one}, {Kind: c10d.KindScatter, Dst: one, Src: all},
				} {
					const calls, noticeBytes, progressBytes, progressInterval = 5, 80, 48, 100 * time.Millisecond
					start := time.Now()
					segments, bytes := trafficPerCall(t, calls, func() error { return scenario.Run(ctx, g, call) })
					mostBytes := rounds * (100 + 4*size)
					switch call.Kind {
					case c10d.KindBroadcast, c10d.KindScatter, c10d.KindReduce, c10d.KindGather:
						// Only the tree's edges carry data, but a rank that waits for a tick sends each neighbour a notice.
						// It also tells them of its progress, at most once in each interval.
						progress := rounds * int(1+time.Since(start)/progressInterval)
						assert.Less(t, segments, float64(2*rounds)+float64(progress)/calls+0.5, "messages of a short %v", call.Kind)
						mostBytes += rounds*noticeBytes + progress*progressBytes/calls
					default:
						assert.InDelta(t, rounds, segments, 0.5, "messages of a short %v", call.Kind)
					}
					assert.LessOrEqual(t, bytes, float64(mostBytes), "bytes of a short %v", call.Kind)
				}
				assert.Equal(t, rounds, trafficNow(t).connections, "one for each neighbour")
				requireNativeThreads(t, 1, "with one group")
				require.NoError(t, g.Barrier(ctx))

				again, err := g.Split(ctx, 0, 0)
				require.NoError(t, err)
				requireSum(t, again)
				assert.LessOrEqual(t, trafficNow(t).connections, rounds+2*16, "with those for watching a subgroup form")
				requireNativeThreads(t, 1, "with a second group")

				const length = 4 << 20
				long := tensor.Of(make([]byte, length))
				_, bytes := trafficPerCall(t, 1, func() error { return syncedAfter(ctx, g, g.AllReduce(ctx, long, c10d.Sum)) })
				assert.InDelta(t, 2-2/float64(size), bytes/length, 0.05, "tensors that a long AllReduce sends")
				_, bytes = trafficPerCall(t, 1, func() error { return syncedAfter(ctx, g, again.Broadcast(ctx, long, 1)) })
				assert.Less(t, bytes/length, 2.05, "tensors that a long Broadcast sends")
				assert.LessOrEqual(t, trafficNow(t).connections, 3*(size-1), "after long calls on both groups")
				require.NoError(t, g.Barrier(ctx))
			})
		})
	}
}

// syncedAfter waits until what a call has sent has left the kernel.
func syncedAfter(ctx context.Context, g *c10d.Group, err error) error {
	if err != nil {
		return err
	}
	return g.Barrier(ctx)
}

func TestSixteenHostsOfEightRanks(t *testing.T) {
	const size, victim = 128, 77
	debianFabric.onHosts("", "auto", func(rank int) int { return rank / 8 }).runLosing(t, size, []int{victim}, func(t testing.TB, g *c10d.Group) {
		require.Equal(t, "shm+fabric", g.Backend())
		for _, n := range []int{1, 1000, 300_000} {
			x := slices.Repeat([]int32{int32(g.Rank())}, n)
			require.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Sum))
			require.Equal(t, []int32{size * (size - 1) / 2}, slices.Compact(x))
		}
		require.NoError(t, g.Barrier(t.Context()))
		if g.Rank() == victim {
			time.AfterFunc(100*time.Millisecond, die)
		}
		var err error
		for err == nil {
			err = g.AllReduce(t.Context(), tensor.Of([]int32{1}), c10d.Sum)
		}
		requireFault(t, err, c10d.ErrPeerLost, victim)
	})
}

// Of 12 ranks, rank 0 is linked neither to rank 5 nor to rank 6.
func TestFaultsReachRanksThatAreNoNeighbours(t *testing.T) {
	const size, victim = 12, 5
	onlyRankZero := func(call func(ctx context.Context, g *c10d.Group) error, kind error) rankFunc {
		return func(t testing.TB, g *c10d.Group) {
			if g.Rank() == 0 {
				requireFault(t, call(t.Context(), g), kind, victim)
			}
		}
	}
	barrier := func(ctx context.Context, g *c10d.Group) error { return g.Barrier(ctx) }
	receiveFrom := func(peer int) func(context.Context, *c10d.Group) error {
		return func(ctx context.Context, g *c10d.Group) error {
			return g.RecvAsync(ctx, tensor.Of([]int{0}), peer, 0).Wait()
		}
	}
	for name, c := range map[string]struct {
		fault func(*c10d.Group) // if it is nil, the victim dies
		check rankFunc
	}{
		"death-collective": {nil, onlyRankZero(barrier, c10d.ErrPeerLost)},
		"death-any-source": {nil, onlyRankZero(receiveFrom(c10d.AnySource), c10d.ErrPeerLost)},
		"close-receive":    {func(g *c10d.Group) { _ = g.Close() }, onlyRankZero(receiveFrom(victim), c10d.ErrPeerLost)},
		"abort-receive":    {func(g *c10d.Group) { g.Abort(os.ErrClosed) }, onlyRankZero(receiveFrom(6), c10d.ErrAborted)},
		"late": {func(*c10d.Group) {}, func(t testing.TB, g *c10d.Group) {
			ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: 2 * time.Second, false: testTimeout}[g.Rank() == 0])
			defer cancel()
			requireFault(t, g.Barrier(ctx), context.DeadlineExceeded, victim)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var victims []int
			if c.fault == nil {
				victims = []int{victim}
			}
			condaFabric.onOneHost().runLosing(t, size, victims, func(t testing.TB, world *c10d.Group) {
				g, err := world.Split(t.Context(), 0, 0)
				require.NoError(t, err)
				others := survivors(t, world, victim)
				switch {
				case others != nil:
					c.check(t, g)
					require.NoError(t, others.Barrier(t.Context()))
				case c.fault == nil:
					die()
				default:
					c.fault(g)
				}
				if c.fault != nil {
					require.NoError(t, world.Barrier(t.Context()))
				}
			})
		})
	}
}

func TestLibfabricIsAGoodGuest(t *testing.T) {
	for _, library := range []libfabric{debianFabric, condaFabric} {
		t.Run(library.name, func(t *testing.T) {
			before := signalActions()
			library.onOneHost().run(t, 2, func(t testing.TB, g *c10d.Group) {
				require.NoError(t, g.AllReduce(t.Context(), tensor.Of(make([]byte, 4<<20)), c10d.Sum))
				assert.Equal(t, before, signalActions())
				inherited, err := exec.Command("ls", "-l", "/proc/self/fd/").Output()
				require.NoError(t, err)
				assert.NotRegexp(t, "socket:|anon_inode:", string(inherited))
				require.NoError(t, g.Barrier(t.Context()))
			})
		})
	}
}

// libfabric accepts a socket before it hears what the other end wants.
func TestCloseEndsAConnectionThatWasNeverRequested(t *testing.T) {
	for _, library := range []libfabric{debianFabric, condaFabric} {
		t.Run(library.name, func(t *testing.T) {
			library.onOneHost().run(t, 1, func(t testing.TB, g *c10d.Group) {
				var silent net.Conn
				for fd := range 100 {
					listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
					name, _ := unix.Getsockname(fd) // Most are no sockets.
					if address, isTCP := name.(*unix.SockaddrInet4); listens == 1 && isTCP {
						silent = must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", address.Port)))
					}
				}
				defer silent.Close()
				require.Eventually(t, func() bool { return trafficNow(t).connections == 2 }, testTimeout, time.Millisecond)
				require.NoError(t, g.Close())
				assert.Equal(t, 1, trafficNow(t).connections, "the test's own end")
			})
		})
	}
}

func TestOneHostDoesNotLoadLibfabric(t *testing.T) {
	debianFabric.onHosts("", "auto", func(int) int { return 0 }).run(t, 2, func(t testing.TB, g *c10d.Group) {
		requireSum(t, g)
		assert.Empty(t, matches(t, "/proc/self/maps", "libfabric"))
	})
}

func TestTheProviderIsTheUsersChoice(t *testing.T) {
	doctor := buildProgram(t, "cmd/c10d", "")
	proctest.Need(t, backendError("fabric"), "run scripts/install-libfabric.sh")
	for provider, want := range map[string]string{
		"":        `ok +libfabric (1\.17, provider net|1\.(1[^7]|2\d), provider tcp)`,
		"tcp":     `ok .*provider tcp`,
		"net":     `ok .*provider net`,
		"nothing": `no .*no connected endpoints with FI_PROVIDER=nothing.*; unset it`,
	} {
		output, err := command(t, []string{doctor, "doctor"}, "FI_PROVIDER="+provider).Output()
		require.NoError(t, err)
		assert.Regexp(t, `(?m)^  fabric +`+want, string(output))
	}
}
