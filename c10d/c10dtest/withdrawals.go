package c10dtest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
)

func (s Suite) withdrawalCases() []testCase {
	cases := []testCase{
		{"withdrawals/ended-context", 1, endedContext},
		{"failures/cancel-send-recv", 2, breaking(cancelSendRecv)},
	}
	if s.NoWithdrawals {
		return append(cases, testCase{"failures/cancel-receive", 2, breaking(cancelReceive)})
	}
	return append(cases, testCase{"withdrawals/receive", 1, s.withdrawReceives}, testCase{"withdrawals/race", 2, s.raceWithdrawals},
		testCase{"withdrawals/values", 2, s.cancelRecvValue})
}

func (m *member) expectWithdrawn(err, kind error) {
	m.Helper()
	require.ErrorIs(m, err, kind)
	require.NoError(m, m.Err())
}

// endedContext checks that such calls neither send a message nor take one that is waiting.
func endedContext(m *member) {
	ended, cancel := context.WithCancel(m.ctx)
	cancel()
	stray, got := m.ints(-2).Tensor, m.ints(-1)
	m.expectWithdrawn(m.SendAsync(ended, stray, m.next(), 0).Wait(), context.Canceled)
	send := m.SendAsync(m.ctx, m.ints(m.Rank()).Tensor, m.next(), 0)
	m.barrier()
	m.expectWithdrawn(m.RecvAsync(ended, got.Tensor, m.previous(), 0).Wait(), context.Canceled)
	m.expectWithdrawn(m.SendRecv(ended, got.Tensor, m.previous(), stray, m.next(), 0), context.Canceled)
	_, err := m.Recv(ended, got.Tensor, m.previous(), 0)
	m.expectWithdrawn(err, context.Canceled)
	m.expectInts(got, -1)

	require.NoError(m, c10d.WaitAll(m.RecvAsync(m.ctx, got.Tensor, m.previous(), 0), send))
	m.expectInts(got, m.previous())
}

// withdrawReceives takes receives out from before, between and behind two that stay.
func (s Suite) withdrawReceives(m *member) {
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	unused, first, second, anyone := m.ints(-1), m.ints(-1), m.ints(-1), c10d.AnySource
	if s.NoTags {
		anyone = m.previous()
	}
	leaving := []*c10d.Work{m.RecvAsync(ctx, unused.Tensor, m.previous(), 0)}
	staying := []*c10d.Work{m.RecvAsync(m.ctx, first.Tensor, m.previous(), 0)}
	leaving = append(leaving, m.RecvAsync(ctx, unused.Tensor, anyone, 0))
	staying = append(staying, m.RecvAsync(m.ctx, second.Tensor, m.previous(), 0))
	time.AfterFunc(glance, cancel)
	from, err := m.Recv(ctx, unused.Tensor, m.previous(), 0)
	m.expectWithdrawn(err, context.Canceled)
	require.Equal(m, -1, from)
	for _, work := range leaving {
		m.expectWithdrawn(work.Wait(), context.Canceled)
		require.Equal(m, -1, work.Source())
	}

	soon, cancel := context.WithTimeout(m.ctx, glance)
	defer cancel()
	_, err = m.Recv(soon, unused.Tensor, m.previous(), 0)
	m.expectWithdrawn(err, context.DeadlineExceeded)

	m.barrier()
	for number := range 2 {
		staying = append(staying, m.SendAsync(m.ctx, m.ints(number).Tensor, m.next(), 0))
	}
	require.NoError(m, c10d.WaitAll(staying...))
	m.expectInts(first, 0)
	m.expectInts(second, 1)
	m.expectInts(unused, -1)
}

func (s Suite) raceWithdrawals(m *member) {
	race := scenario.Race{Seed: uint64(m.Size()), Tags: span(0, 48/m.Size()), Messages: 6, AnySource: !s.NoTags}
	if s.NoTags {
		race.Tags = []int{0}
	}
	g := m.subgroup(m.Group, "race", span(0, m.Size()))
	require.NoError(m, race.Run(m.ctx, m, g))
	m.leave(g) // which reports a message that is left over
}

// cancelSendRecv has a send that may have left, so the group cannot go on.
func cancelSendRecv(m *member, g *c10d.Group) {
	if m.Rank() == 0 {
		// The call is repeated if the machine is so slow that its context has ended before its start.
		for delay := glance; g.Err() == nil; delay *= 2 {
			ctx, cancel := context.WithCancel(m.ctx)
			time.AfterFunc(delay, cancel)
			err := g.SendRecv(ctx, m.ints(0).Tensor, 1, m.ints(0).Tensor, 1, 0)
			if require.ErrorIs(m, err, context.Canceled); g.Err() == nil {
				require.ErrorContains(m, err, "before the call started")
			}
		}
		m.expectBroken(g, context.Canceled)
	}
	m.barrier()
	require.ErrorIs(m, g.Barrier(m.ctx), c10d.ErrAborted)
}
