package c10dtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func failureCases() []testCase {
	return append(slices.Concat(mismatchCases(), aheadCases()),
		testCase{"failures/cancel", 2, breaking(cancelCollective)},
		testCase{"failures/deadline", 2, deadlineNamesTheLateRank},
		testCase{"failures/abort", 1, breaking(abort)},
		testCase{"failures/closed-peer", 2, breaking(closedPeer)},
		testCase{"failures/closed-sender", 2, breaking(closedSender)},
		testCase{"failures/close", 1, breaking(closeWhileBusy)},
	)
}

// breaking gives a case a group of all ranks to break. The member's own group still has barriers.
func breaking(run func(*member, *c10d.Group)) func(*member) {
	return func(m *member) {
		g := m.subgroup(m.Group, "doomed", span(0, m.Size()))
		m.barrier()
		run(m, g)
		m.barrier()
		require.NoError(m, g.Close())
	}
}

// expectBroken checks that later calls fail, and tell the first cause.
func (m *member) expectBroken(g *c10d.Group, cause error) {
	m.Helper()
	for _, err := range []error{g.Barrier(m.ctx), g.RecvAsync(m.ctx, m.ints(0).Tensor, m.next(), 0).Wait()} {
		require.ErrorIs(m, err, c10d.ErrAborted)
		require.ErrorIs(m, err, cause)
	}
}

// cancelCollective also checks that ranks who come later touch nothing of the call that gave up.
func cancelCollective(m *member, g *c10d.Group) {
	const n = 100_000
	x := m.buffer(tensor.Int64, scenario.Contiguous, scenario.Noise(tensor.Int64, n, 1))
	if m.Rank() != 0 {
		m.barrier()
		require.ErrorIs(m, g.AllReduce(m.ctx, x.Tensor, c10d.Sum), c10d.ErrAborted)
		m.barrier()
		return
	}
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	running, queued := g.AllReduceAsync(ctx, x.Tensor, c10d.Sum), g.BarrierAsync(m.ctx)
	m.expectPending(running)
	cancel()
	require.ErrorIs(m, running.Wait(), context.Canceled)
	require.ErrorIs(m, queued.Wait(), c10d.ErrAborted)
	m.expectBroken(g, context.Canceled)

	reused := scenario.Noise(tensor.Int64, n, 2)
	x.Write(m, reused)
	m.barrier()
	m.barrier()
	x.Expect(m, reused, "the tensor of a cancelled call")
}

func cancelReceive(m *member, g *c10d.Group) {
	x := m.ints(m.Rank())
	if m.Rank() == 0 {
		ctx, cancel := context.WithCancel(m.ctx)
		defer cancel()
		receive := g.RecvAsync(ctx, x.Tensor, 1, 0)
		m.expectPending(receive)
		cancel()
		require.ErrorIs(m, receive.Wait(), context.Canceled)
		m.expectBroken(g, context.Canceled)
	}
	m.barrier()
	if m.Rank() == 1 {
		_ = g.Send(m.ctx, x.Tensor, 0, 0) // may succeed, if the backend buffers it
	}
	require.ErrorIs(m, g.Barrier(m.ctx), c10d.ErrAborted)
	m.barrier()
	m.expectInts(x, m.Rank())
}

// deadlineNamesTheLateRank lets the last rank stay away. On a busy machine another
// can be late too, and is then named rightly, so the case tries again with more time.
func deadlineNamesTheLateRank(m *member) {
	var err error
	for timeout := 100 * time.Millisecond; timeout < 10*time.Second; timeout *= 4 {
		missed := m.ints(0)
		breaking(func(m *member, g *c10d.Group) {
			if m.Rank() == m.last() {
				return
			}
			ctx, cancel := context.WithTimeout(m.ctx, timeout)
			defer cancel()
			err = g.AllReduce(ctx, m.ints(1).Tensor, c10d.Sum)
			require.ErrorIs(m, err, context.DeadlineExceeded)
			m.expectBroken(g, context.DeadlineExceeded)
			if m.opError(err).Peer != m.last() {
				missed = m.ints(1)
			} else {
				require.ErrorContains(m, m.opError(err).Err, fmt.Sprint("rank ", m.last()))
			}
		})(m)
		require.NoError(m, m.AllReduce(m.ctx, missed.Tensor, c10d.Max))
		if slices.Equal(scenario.As[int](missed.Read(m)), []int{0}) {
			return
		}
	}
	require.FailNow(m, "some rank's error never named the late rank", "here it was: %v", err)
}

func abort(m *member, g *c10d.Group) {
	cause := errors.New("the loss is not finite")
	if m.Rank() == 0 {
		m.barrier()
		g.Abort(cause)
		m.expectBroken(g, cause)
		return
	}
	works := []*c10d.Work{g.AllReduceAsync(m.ctx, m.ints(1).Tensor, c10d.Sum), g.RecvAsync(m.ctx, m.ints(1).Tensor, 0, 0)}
	m.barrier()
	for _, work := range works {
		require.ErrorIs(m, work.Wait(), c10d.ErrAborted)
		require.ErrorContains(m, work.Wait(), cause.Error())
		require.Equal(m, 0, m.opError(work.Wait()).Peer)
	}
}

func closedPeer(m *member, g *c10d.Group) {
	m.expectLastLost(g, func() error { return g.AllReduce(m.ctx, m.ints(1).Tensor, c10d.Sum) })
}

func closedSender(m *member, g *c10d.Group) {
	m.expectLastLost(g, func() error { return g.RecvAsync(m.ctx, m.ints(1).Tensor, m.last(), 0).Wait() })
}

func (m *member) expectLastLost(g *c10d.Group, call func() error) {
	if m.Rank() == m.last() {
		require.NoError(m, g.Close())
		return
	}
	err := call()
	require.ErrorIs(m, err, c10d.ErrPeerLost)
	require.Equal(m, m.last(), m.opError(err).Peer)
	m.expectBroken(g, c10d.ErrPeerLost)
}

// closeWhileBusy closes rank 0 while its calls wait for peers that do nothing.
func closeWhileBusy(m *member, g *c10d.Group) {
	if m.Rank() != 0 {
		return
	}
	works := []*c10d.Work{g.RecvAsync(m.ctx, m.ints(0).Tensor, m.last(), 0)}
	if m.Size() > 1 {
		works = append(works, g.AllReduceAsync(m.ctx, m.ints(0).Tensor, c10d.Sum), g.BarrierAsync(m.ctx))
	}
	m.expectPending(works[0])
	require.NoError(m, g.Close())
	for _, work := range works {
		require.ErrorIs(m, work.Wait(), c10d.ErrClosed)
	}
	require.NoError(m, g.Close())
	require.ErrorIs(m, g.Barrier(m.ctx), c10d.ErrClosed)
	_, err := g.Subgroup(m.ctx, "orphan", []int{0})
	require.ErrorIs(m, err, c10d.ErrClosed)
}
