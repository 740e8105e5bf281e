//go:build backends

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/c10d/store"
	system "github.com/goc10d/goc10d/internal/platform"
	"github.com/goc10d/goc10d/tensor"
)

func onMPI(p platform) bool { return p.backend == "mpi" }

// The late rank finds the others' arrivals, and would wait for good in a collective that they have left.
func TestALateRankDoesNotEnterTheCollective(t *testing.T) {
	runsEverywhere(t)
	onAll(t, 3, func(t testing.TB, world *c10d.Group) {
		g, err := world.Subgroup(t.Context(), "doomed", []int{0, 1, 2})
		require.NoError(t, err)
		x := tensor.Of(make([]float32, 1<<20))
		require.NoError(t, world.Barrier(t.Context()))
		if g.Rank() != 0 {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, g.AllReduce(ctx, x, c10d.Sum), context.DeadlineExceeded)
		}
		require.NoError(t, world.Barrier(t.Context()))
		if g.Rank() == 0 {
			err := g.AllReduce(t.Context(), x, c10d.Sum)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "gave up waiting for rank 0")
		}
		requireSum(t, world)
	})
}

// Rank 1 waits for the root, and meanwhile tells rank 2 of so many calls that MPI keeps the message
// until rank 2 next calls it. That rank stays out of MPI until rank 1 has finished.
func TestANoticeToARankOutsideMPIDoesNotHoldItsSender(t *testing.T) {
	const calls = 25
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		ctx, x, pids := t.Context(), tensor.Of([]int{0}), make([]int, 3)
		finished := make(chan os.Signal, 1)
		signal.Notify(finished, syscall.SIGUSR2)
		pids[g.Rank()] = os.Getpid()
		if require.NoError(t, g.AllReduce(ctx, tensor.Of(pids), c10d.Sum)); g.Rank() == 2 {
			select {
			case <-finished:
			case <-time.After(5 * time.Second):
				t.Error("rank 1 is still in its last call")
			}
		}
		for i := range calls {
			if g.Rank() == 0 && i == calls-1 {
				time.Sleep(200 * time.Millisecond)
			}
			require.NoError(t, g.Broadcast(ctx, x, 0))
		}
		if g.Rank() == 1 {
			require.NoError(t, syscall.Kill(pids[2], syscall.SIGUSR2))
		}
		require.NoError(t, g.Barrier(ctx))
	}, onMPI)
}

func TestMPILeavesTheSignalsToGo(t *testing.T) {
	runsEverywhere(t)
	before, hangups := signalActions(), make(chan os.Signal, 1)
	onEach(t, func(t *testing.T, p platform) {
		if isRank() {
			signal.Notify(hangups, syscall.SIGHUP)
			before = signalActions()
		}
		p.run(t, 2, func(t testing.TB, g *c10d.Group) {
			check := func() {
				assert.Equal(t, before, signalActions())
				var nowhere *int
				assert.Panics(t, func() { *nowhere = 1 }) //nolint:govet // the fault is the point
				signalSelf(syscall.SIGHUP)
				<-hangups
			}
			requireSum(t, g)
			check()
			require.NoError(t, g.Close())
			check()
		})
	}, onMPI)
}

func TestARankOutlivesItsPeersAfterClose(t *testing.T) {
	runsEverywhere(t)
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		launcherFDs := func() int {
			links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", os.Getppid())) // the pattern is sound
			return len(links)
		}
		before := launcherFDs()
		pids, err := c10d.AllGatherValues(t.Context(), g, os.Getpid())
		require.NoError(t, err)
		require.NoError(t, g.Close())
		if g.Rank() == 0 {
			require.Eventually(t, func() bool { return system.ProcessState(pids[1]) == system.Zombie && launcherFDs() < before },
				testTimeout, 10*time.Millisecond, "mpirun has closed the pipes of the other rank")
			time.Sleep(300 * time.Millisecond) // for mpirun to end this rank, if it wanted to

			_, err = c10d.Init(t.Context(), c10d.Config{Backend: "mpi"})
			require.ErrorIs(t, err, c10d.ErrUnavailable)
			require.ErrorContains(t, err, "MPI has been finalised")
		}
	}, onMPI)
}

func TestARankOnOneCoreHasASpareProcessorUntilClose(t *testing.T) {
	for name, c := range map[string]struct {
		setting    string
		processors int
	}{"unset": {"", 2}, "chosen": {"1", 1}} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GOMAXPROCS", c.setting)
			bound := openMPI4
			bound.flags = []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "hwthread:overload-allowed"}
			bound.platform("mpi").run(t, 2, func(t testing.TB, g *c10d.Group) {
				require.Equal(t, 1, runtime.NumCPU())
				sub, err := g.Subgroup(t.Context(), "sub", []int{0, 1})
				require.NoError(t, err)
				require.NoError(t, sub.Close())
				requireSum(t, g)
				assert.Equal(t, c.processors, runtime.GOMAXPROCS(0))
				require.NoError(t, g.Close())
				assert.Equal(t, 1, runtime.GOMAXPROCS(0))
			})
		})
	}
}

func TestMPIThroughTheStandardABI(t *testing.T) {
	t.Setenv("C10D_MPI_LIBRARY", filepath.Join(mpich5.prefix, "lib/libmpi_abi.so.1"))
	p := mpich5.platform("mpi")
	p.suite.Skip = func(name string) bool { return !strings.HasPrefix(name, "reductions/") }
	p.run(t, 2, func(t testing.TB, g *c10d.Group) {
		require.NotEmpty(t, matches(t, "/proc/self/maps", `libmpi_abi\.so`))
		p.suite.TestRank(t, g)
	})
}

func TestMPIWithAStoreAddress(t *testing.T) {
	t.Setenv("MASTER_ADDR", "127.0.0.1")
	t.Setenv("MASTER_PORT", "29500")
	openMPI4.platform("mpi").run(t, 3, requireSum)
}

func TestMPINeedsItsLauncher(t *testing.T) {
	launch := func(t *testing.T, n int, argv []string) []*exec.Cmd {
		openMPI4.mpirun(t, n) // the library must be there
		return onThisHost(t, n, argv)
	}
	platform{backend: "mpi", launch: launch}.refuses(t, 2, func(t *testing.T, err error) {
		require.ErrorIs(t, err, c10d.ErrUnavailable)
		require.ErrorContains(t, err, "needs ranks that mpirun or srun started")
	})
}

func TestClosingAnotherJobLeavesMPIRunning(t *testing.T) {
	openMPI4.platform("mpi").beforeInit(t, 2, nil, func(string) {
		cfg := c10d.Config{Backend: "mpi", InitMethod: "tcp://127.0.0.1:29500", Timeout: testTimeout}
		broken, err := c10d.Init(t.Context(), cfg)
		require.NoError(t, err)
		broken.Abort(nil) // so that no group uses MPI
		require.NoError(t, launch.Threads(t.Context(), 1, func(context.Context, *c10d.Group) error { return nil }))

		g, err := c10d.Init(t.Context(), c10d.Config{Backend: "mpi", Timeout: testTimeout})
		require.NoError(t, err)
		requireSum(t, g)
		require.NoError(t, errors.Join(broken.Close(), g.Close()))
	})
}

// lateReader holds back the ranks' MPI addresses, once it has them, until the context ends.
type lateReader struct {
	store.Store
	armed atomic.Bool
}

func (s *lateReader) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := s.Store.Get(ctx, key)
	if s.armed.Load() && strings.HasSuffix(key, "/backend/mpi") {
		<-ctx.Done()
		time.Sleep(200 * time.Millisecond) // rank 0 then has left its wait too
	}
	return value, err
}

// mpirun fails the job unless both ranks do finalise MPI.
func TestMPIIsFinalisedAfterACommunicatorCameTooLate(t *testing.T) {
	if !isRank() {
		t.Setenv("STORE_PATH", filepath.Join(t.TempDir(), "store"))
	}
	openMPI4.platform("mpi").beforeInit(t, 2, nil, func(string) {
		file, err := store.OpenFile(t.Context(), os.Getenv("STORE_PATH"), 2)
		require.NoError(t, err)
		s := &lateReader{Store: file}
		g, err := c10d.Init(t.Context(), c10d.Config{Backend: "mpi", Store: s, Timeout: testTimeout})
		require.NoError(t, err)
		s.armed.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+2*g.Rank())*time.Second)
		defer cancel()
		_, err = g.Subgroup(ctx, "late", []int{0, 1})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requireSum(t, g)
		require.NoError(t, errors.Join(g.Close(), file.Close()))
	})
}
