package integration_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func matches(t testing.TB, path, pattern string) []string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return regexp.MustCompile(`(?m)`+pattern).FindAllString(string(text), -1)
}

func sharedMappings(t testing.TB) []string { return matches(t, "/proc/self/maps", `^\S+ ...s .*$`) }

func descriptors(t testing.TB) (targets []string) {
	// glibc has this open for a moment when one of Go's new threads first calls malloc.
	const processors = "/sys/devices/system/cpu/online"
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && target != processors {
			targets = append(targets, target)
		}
	}
	return targets
}

// The first group lets the Go runtime and the backend's library set up what they keep for good,
// and makes the connections that the groups on libfabric share.
func TestClosedGroupsLeaveNothingBehind(t *testing.T) {
	runsEverywhere(t)
	onEach(t, func(t *testing.T, p platform) {
		p.run(t, 3, func(t testing.TB, first *c10d.Group) {
			scenario.Scenario{Kind: c10d.KindAllToAll, DType: tensor.Int32, Len: 200_000}.Check(t.Context(), t, first)
			require.NoError(t, first.Barrier(t.Context())) // no rank uses the first group's store any more
			goroutines, fds, mappings := goleak.IgnoreCurrent(), descriptors(t), sharedMappings(t)
			for _, broken := range []bool{false, true} {
				g, err := p.join(t.Context())
				require.NoError(t, err)
				half, err := g.Split(t.Context(), g.Rank()%2, 0)
				require.NoError(t, err)
				s := scenario.Scenario{Kind: c10d.KindAllReduceCoalesced, DType: tensor.Int32, Len: 200_000, Async: true}
				s.Check(t.Context(), t, half)
				pending := g.RecvAsync(t.Context(), tensor.Of([]int{0}), (g.Rank()+1)%g.Size(), 0)
				watched := []<-chan struct{}{g.Done(), half.Done()}
				require.NoError(t, first.Barrier(t.Context()))
				if broken {
					g.Abort(errors.New("enough"))
				}
				require.NoError(t, g.Close())
				require.Error(t, pending.Wait())
				_, _ = <-watched[0], <-watched[1]
			}
			goleak.VerifyNone(t, goroutines)
			assert.ElementsMatch(t, fds, descriptors(t))
			assert.ElementsMatch(t, mappings, sharedMappings(t))
			require.NoError(t, first.Barrier(t.Context()))
		})
	}, processes)
}

// Memory and sockets without a name in any file system go with their last process, whenever that dies.
func TestKilledRanksLeaveNoFile(t *testing.T) {
	if !isRank() {
		t.Setenv("TMPDIR", t.TempDir())
	}
	shm.runLosing(t, 3, []int{0, 1, 2}, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, g.AllReduce(t.Context(), tensor.Of(make([]float32, 1<<20)), c10d.Sum))
		require.NotEmpty(t, sharedMappings(t))
		for _, mapping := range sharedMappings(t) {
			require.Contains(t, mapping, " /memfd:")
		}
		for _, target := range descriptors(t) {
			require.NotContains(t, target, "/dev/shm")
			if inode, ok := strings.CutPrefix(target, "socket:["); ok {
				require.Empty(t, matches(t, "/proc/net/unix", ` `+strings.TrimSuffix(inode, "]")+` [^@].*$`))
			}
		}
		die()
	})
	left, err := os.ReadDir(os.TempDir())
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestCollectivesSurviveProfilingAndCollections(t *testing.T) {
	onEach(t, func(t *testing.T, p platform) {
		p.run(t, 2, func(t testing.TB, g *c10d.Group) {
			require.NoError(t, pprof.StartCPUProfile(io.Discard))
			defer pprof.StopCPUProfile()
			go func() {
				for ticks := time.Tick(2 * time.Millisecond); t.Context().Err() == nil; <-ticks {
					runtime.GC()
					signalSelf(syscall.SIGURG)
				}
			}()
			for i, kind := range scenario.Kinds {
				sub, err := g.Subgroup(t.Context(), kind.String(), []int{0, 1})
				require.NoError(t, err)
				s := scenario.Scenario{Kind: kind, DType: tensor.Int64, Len: 150_000, Async: i%2 == 0}
				s.Check(t.Context(), t, sub)
			}
			require.NoError(t, g.Barrier(t.Context()))
		})
	}, processes)
}

// Go catches most signals itself, so the masks of caught ones would not show another handler.
func TestJoiningInstallsNoSignalHandler(t *testing.T) {
	before := signalActions()
	shm.run(t, 2, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, g.Barrier(t.Context()))
		assert.Equal(t, before, signalActions())
	})
}

// A rank that waits must leave its core to those that it waits for.
func TestWaitingRanksSleep(t *testing.T) {
	const wait = time.Second
	cpuTime := func(t testing.TB) time.Duration {
		var usage syscall.Rusage
		require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		x := tensor.Of([]int{0})
		if g.Rank() == 1 {
			time.Sleep(wait)
			require.NoError(t, errors.Join(g.Send(t.Context(), x, 0, 0), g.Barrier(t.Context())))
			return
		}
		before := cpuTime(t)
		g.Done() // nor does its watch of the peers keep a core busy
		receive := g.RecvAsync(t.Context(), x, 1, 0)
		require.NoError(t, errors.Join(g.Barrier(t.Context()), receive.Wait()))
		assert.Less(t, cpuTime(t)-before, wait/4)
	}, killable)
}

// signalActions returns the kernel's struct sigaction for each of the classic signals.
func signalActions() (actions [32][4]uint64) {
	const maskBytes = 8
	for signal := 1; signal < len(actions); signal++ {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&actions[signal])), maskBytes, 0, 0)
	}
	return actions
}
