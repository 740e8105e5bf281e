package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

func TestDeadlineNamesAStoppedRank(t *testing.T) {
	losing(t, 3, 1, func(t testing.TB, g *c10d.Group) {
		others, x := survivors(t, g, 1), tensor.Of(make([]float32, 1<<20))
		if g.Rank() == 1 {
			time.AfterFunc(20*time.Millisecond, func() { signalSelf(syscall.SIGSTOP) })
		}
		var err error
		for err == nil {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			err = g.AllReduce(ctx, x, c10d.Sum)
			cancel()
		}
		requireFault(t, err, context.DeadlineExceeded, 1)
		require.NoError(t, others.Barrier(t.Context()))
	})
}

func TestDeadlineNamesTheLastCallOfASleepingRank(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		training, err := g.Subgroup(t.Context(), "training", []int{0, 1})
		require.NoError(t, err)
		require.NoError(t, training.Broadcast(t.Context(), tensor.Of(make([]float32, 17)), 0))
		require.NoError(t, g.Barrier(t.Context()))
		if g.Rank() == 0 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := training.AllReduce(ctx, tensor.Of([]float32{0}), c10d.Sum)
			requireFault(t, err, context.DeadlineExceeded, 1)
			assert.ErrorContains(t, err, "Broadcast(17 x float32")
		}
		require.NoError(t, g.Barrier(t.Context()))
	})
}

// The other survivor does nothing with the group until the first has left it.
func TestAbortAfterADeathNeedsNoPeer(t *testing.T) {
	losing(t, 3, 2, func(t testing.TB, g *c10d.Group) {
		all, err := g.Subgroup(t.Context(), "all", []int{0, 1, 2})
		require.NoError(t, err)
		others := survivors(t, g, 2)
		if others == nil {
			die()
		}
		requireFault(t, g.Barrier(t.Context()), c10d.ErrPeerLost, 2)
		if g.Rank() == 0 {
			all.Abort(errors.New("a peer is dead"))
			require.NoError(t, all.Close())
		}
		require.NoError(t, others.Barrier(t.Context()))
	})
}

func TestDeathBeforeASubgroupsFirstCollective(t *testing.T) {
	losing(t, 2, 0, func(t testing.TB, g *c10d.Group) {
		pair, err := g.Subgroup(t.Context(), "pair", []int{0, 1})
		require.NoError(t, err)
		if survivors(t, g, 0) == nil {
			die()
		}
		requireFault(t, pair.Barrier(t.Context()), c10d.ErrPeerLost, 0)
	})
}

func TestPeersFinishAfterARankExitsStraightFromItsLastCall(t *testing.T) {
	const n = 1 << 20
	for name, last := range map[string]func(context.Context, *c10d.Group, tensor.Tensor) error{
		"AllReduce": func(ctx context.Context, g *c10d.Group, x tensor.Tensor) error { return g.AllReduce(ctx, x, c10d.Max) },
		"Broadcast": func(ctx context.Context, g *c10d.Group, x tensor.Tensor) error { return g.Broadcast(ctx, x, 0) },
		"Send": func(ctx context.Context, g *c10d.Group, x tensor.Tensor) error {
			if g.Rank() == 0 {
				return errors.Join(g.Send(ctx, x, 1, 0), g.Send(ctx, x, 2, 0))
			}
			return g.RecvAsync(ctx, x, 0, 0).Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onAll(t, 3, func(t testing.TB, g *c10d.Group) {
				x := make([]int32, n)
				if g.Rank() == 0 {
					x[0], x[n-1] = 1, 2
				}
				require.NoError(t, last(t.Context(), g, tensor.Of(x)))
				require.Equal(t, []int32{1, 2}, []int32{x[0], x[n-1]})
				reportPass(t)
				syscall.Exit(0)
			}, killable)
		})
	}
}

func TestAChildProcessDoesNotHideADeath(t *testing.T) {
	losing(t, 3, 1, func(t testing.TB, g *c10d.Group) {
		var childPID int
		if g.Rank() == 1 {
			child := exec.Command("sleep", "600")
			require.NoError(t, child.Start())
			childPID = child.Process.Pid
		}
		childPID, err := c10d.BroadcastValue(t.Context(), g, childPID, 1)
		require.NoError(t, err)
		others := survivors(t, g, 1)
		if others == nil {
			die()
		}
		if g.Rank() == 0 {
			defer syscall.Kill(childPID, syscall.SIGKILL) //nolint:errcheck // it ends by itself too
		}
		requireFault(t, g.Barrier(t.Context()), c10d.ErrPeerLost, 1)
		require.NoError(t, others.Barrier(t.Context()))
	})
}

// Rank 0 is in a collective that rank 1 has not reached. Each later rank waits for
// the next in a transfer, but for the last. Only one rank's deadline passes.
func TestADeadlineNamesTheEndOfAChainOfWaits(t *testing.T) {
	const size, last = 4, 3
	chain := func(impatient int, stall func()) rankFunc {
		return func(t testing.TB, world *c10d.Group) {
			others := survivors(t, world, last)
			g, err := world.Subgroup(t.Context(), "chain", []int{0, 1, 2, last})
			require.NoError(t, err)
			require.NoError(t, world.Barrier(t.Context()))
			ctx, x := t.Context(), tensor.Of(make([]byte, 1<<20)) // so long that a send waits for its receive
			if g.Rank() == impatient {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 2*time.Second)
				defer cancel()
			}
			switch g.Rank() {
			case 0:
				err = g.AllReduce(ctx, x, c10d.Sum)
			case 1:
				if _, err = g.Recv(ctx, x, 2, 0); impatient == 1 {
					// The receive is withdrawn, so the others wait on until this rank gives up.
					require.NoError(t, g.Err())
					g.Abort(err)
				}
			case 2:
				err = g.Send(ctx, x, last, 0)
			case last:
				if stall != nil {
					stall()
				}
				require.NoError(t, world.Barrier(ctx))
				return
			}
			if impatient == 1 && g.Rank() != 1 {
				requireFault(t, err, c10d.ErrAborted, 1)
				require.ErrorContains(t, err, "the chain of waits ends at rank 3")
			} else {
				requireFault(t, err, context.DeadlineExceeded, last)
			}
			require.NoError(t, others.Barrier(t.Context()))
			if stall == nil {
				require.NoError(t, world.Barrier(t.Context()))
			}
		}
	}
	for impatient, name := range []string{"collective", "receive"} {
		t.Run("busy-"+name, func(t *testing.T) { onAll(t, size, chain(impatient, nil)) })
		t.Run("stopped-"+name, func(t *testing.T) {
			losing(t, size, last, chain(impatient, func() { time.AfterFunc(200*time.Millisecond, func() { signalSelf(syscall.SIGSTOP) }) }))
		})
	}
}

// On Gloo each group waits a second for the stopped rank's goodbye.
func TestCloseWithAStoppedPeerHasOneBoundForAllSubgroups(t *testing.T) {
	const subgroups = 30
	losing(t, 2, 1, func(t testing.TB, g *c10d.Group) {
		for i := range subgroups {
			_, err := g.Subgroup(t.Context(), fmt.Sprint(i), []int{0, 1})
			require.NoError(t, err)
		}
		pid, err := c10d.BroadcastValue(t.Context(), g, os.Getpid(), 1)
		require.NoError(t, err)
		if g.Rank() == 1 {
			signalSelf(syscall.SIGSTOP)
			select {}
		}
		proctest.AwaitState(t, 'T', pid)
		closed := make(chan error, 1)
		go func() { closed <- g.Close() }()
		select {
		case err := <-closed:
			require.NoError(t, err)
		case <-time.After(subgroups * time.Second * 2 / 3):
			require.FailNow(t, "Close waits for one subgroup after another")
		}
	})
}
