package elastic_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/elastic"
)

// A pausable registry holds up a member's agent, as a stop of its process would.
type pausable struct {
	elastic.Registry
	paused *sync.RWMutex
}

func (p pausable) KeepAlive(ctx context.Context, lease string, ttl time.Duration) (func(), error) {
	p.paused.RLock()
	defer p.paused.RUnlock()
	return p.Registry.KeepAlive(ctx, lease, ttl)
}

// pauseBesideASpare returns a job whose only member has been evicted by a spare, and has yet to wake.
func pauseBesideASpare(j *job) (holder, spare *member, wake func()) {
	var paused sync.RWMutex
	holder = j.start(func(m *member) { m.cfg.Registry = pausable{m.cfg.Registry, &paused} })
	j.awaitSize(holder)
	spare = j.start()
	j.awaitAdmitted(1)
	paused.Lock()
	(*holder.revoke.Load())()
	j.await(func() bool { return len(j.record().Evicted) == 1 })
	return holder, spare, paused.Unlock
}

func TestASpareWaitsForThoseWhoMayWakeWithTheState(t *testing.T) {
	j := newJob(t, 1, 1)
	holder, spare, wake := pauseBesideASpare(j)
	assert.Never(t, func() bool { return j.record().Ended() }, 300*time.Millisecond, 50*time.Millisecond)
	wake()
	j.awaitSize(holder)
	j.finish(holder)
	require.ErrorIs(t, <-spare.outcome, elastic.ErrFinished)
}

func TestTheStateIsLostOnceItsHoldersHaveEndedOrTheTimeoutHasPassed(t *testing.T) {
	holder, spare, wake := pauseBesideASpare(newJob(t, 1, 1))
	holder.cancel()
	wake()
	require.ErrorIs(t, <-holder.outcome, context.Canceled)
	require.ErrorIs(t, <-spare.outcome, elastic.ErrStateLost)

	j := newJob(t, 1, 1)
	j.cfg.Group.Timeout = time.Second
	holder, spare, wake = pauseBesideASpare(j)
	err := <-spare.outcome
	require.ErrorIs(t, err, elastic.ErrStateLost)
	assert.ErrorContains(t, err, "none has come back with the state in 1s")
	wake()
	require.Error(t, <-holder.outcome)
}

func TestSurvivorsOfAPreemptionGetToSave(t *testing.T) {
	for least, wantSaves := range map[int]int64{2: 2, 3: 0} {
		j := newJob(t, least, 3)
		var inStep, saves atomic.Int64
		save := func(m *member) {
			m.fn = func(ctx context.Context, g *elastic.Generation) error {
				err := g.CheckMembers(ctx)
				if err == nil {
					inStep.Add(1)
					<-ctx.Done()
					return ctx.Err()
				}
				if errors.Is(err, elastic.ErrResize) && g.Barrier(ctx) == nil {
					saves.Add(1)
				}
				return err
			}
		}
		a, b, dying := j.start(save), j.start(save), j.start(save)
		j.await(func() bool { return inStep.Load() == 3 })
		close(a.leave)
		close(b.leave)
		dying.cancel()
		require.Error(t, <-dying.outcome)
		require.NoError(t, errors.Join(<-a.outcome, <-b.outcome))
		assert.Equal(t, wantSaves, saves.Load())
	}
}
