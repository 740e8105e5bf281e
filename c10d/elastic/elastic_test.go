package elastic_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/elastic/elastictest"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/tensor"
)

func TestStoreRegistry(t *testing.T) {
	server := serve(t)
	elastictest.TestRegistry(t, func(t *testing.T, job string) (elastic.Registry, func()) {
		client := dial(t, server)
		return elastic.StoreRegistry(client, job), func() { _ = client.Close() }
	})
}

func TestMembersJoinLeaveAndAreLost(t *testing.T) {
	j := newJob(t, 1, 3)
	a, b := j.start(), j.start()
	j.awaitSize(a, b)
	c := j.start()
	j.awaitSize(a, b, c)

	close(a.leave)
	require.NoError(t, <-a.outcome)
	j.awaitSize(b, c)
	b.cancel()
	require.ErrorIs(t, <-b.outcome, context.Canceled)
	j.awaitSize(c)
	assert.Empty(t, j.record().Evicted)
	j.finish(c)
}

func TestSurvivorsKeepTheirLocalRanksAndNewcomersTakeFreeOnes(t *testing.T) {
	j := newJob(t, 1, 4)
	var members []*member
	join := func() (localRanks []int64) {
		members = append(members, j.start())
		j.awaitSize(members...)
		for _, m := range members {
			localRanks = append(localRanks, m.local.Load())
		}
		return localRanks
	}
	join()
	join()
	require.Equal(t, []int64{0, 1, 2}, join())

	members[0].cancel()
	require.Error(t, <-members[0].outcome)
	members = members[1:]
	j.awaitSize(members...)
	assert.Equal(t, []int64{1, 2, 0}, join())
	assert.Equal(t, []int64{1, 2, 0, 3}, join())
	j.finish(members...)
}

func TestTenTimesTheUsualMembers(t *testing.T) {
	j := newJob(t, 40, 41)
	var members []*member
	for range 41 {
		members = append(members, j.start())
	}
	j.awaitSize(members...)
	members[0].cancel()
	require.Error(t, <-members[0].outcome)
	j.awaitSize(members[1:]...)
	j.finish(members[1:]...)
}

func TestASpareWaitsForRoom(t *testing.T) {
	j := newJob(t, 2, 2)
	a, b := j.start(), j.start()
	j.awaitSize(a, b)
	spare := j.start()
	j.awaitAdmitted(1)
	last := j.start()
	j.awaitSize(a, b)
	assert.Equal(t, 1, j.record().Number)

	close(a.leave)
	require.NoError(t, <-a.outcome)
	j.awaitSize(b, spare)
	j.finish(b, spare)
	require.ErrorIs(t, <-last.outcome, elastic.ErrFinished)
	require.ErrorIs(t, <-j.start().outcome, elastic.ErrFinished)
}

func TestAnEvictedMemberComesBack(t *testing.T) {
	for _, size := range []int{1, 3} {
		j := newJob(t, size, size)
		var members []*member
		for range size {
			members = append(members, j.start())
		}
		j.awaitSize(members...)
		(*members[0].revoke.Load())()
		j.await(func() bool { return j.record().Number > 1 })
		j.awaitSize(members...)
		assert.Empty(t, j.record().Evicted, "a launcher would kill it once it leaves")
		j.finish(members...)
	}
}

func TestAStepThatFinishedOnOneMemberCountsOnce(t *testing.T) {
	for _, failing := range []int64{3, 9} { // the latter is the last, after which that member returns nil
		j := newJob(t, 3, 3)
		var made atomic.Int64
		run := func(m *member) {
			m.fn = func(ctx context.Context, g *elastic.Generation) error {
				for ; m.state.Step < 10; m.state.Step++ {
					if err := g.Barrier(context.WithoutCancel(ctx)); err != nil {
						return err
					}
					if g.Number == 1 && m.state.Step == failing && g.Rank() != 2 {
						j.await(func() bool { return made.Load() > 0 })
						soon, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
						defer cancel()
						if failing == 3 { // a withdrawal leaves the group usable, so only its error tells
							_, err := g.Recv(soon, tensor.Of([]int{0}), 2, 0)
							return fmt.Errorf("fetching: %w", err)
						}
						err := g.Broadcast(soon, tensor.Of([]int{0}), 2)
						return errors.New("a framework drops the chain: " + err.Error())
					}
					if m.sum[0] += m.state.Step + 1; m.state.Step == failing {
						made.Add(1)
					}
				}
				return nil
			}
		}
		j.finish(j.start(run), j.start(run), j.start(run))
		assert.EqualValues(t, 1, made.Load())
	}
}

func TestTheProgramsOwnErrorEndsTheJob(t *testing.T) {
	errDisk := errors.New("disk full")
	failures := []error{
		errDisk, errors.Join(elastic.ErrResize, errDisk),
		errors.New("disk full: the mirror says peer lost"), fmt.Errorf("disk full in another job: %w", c10d.ErrPeerLost),
	}
	for i := range 60 {
		j, failure := newJob(t, 2, 2), failures[i%len(failures)]
		a, b := j.start(), j.start(func(m *member) {
			m.fn = func(_ context.Context, g *elastic.Generation) error {
				assert.Equal(t, 1, g.Number)
				return failure
			}
		})
		require.Equal(t, failure, <-b.outcome)
		err := <-a.outcome
		require.ErrorIs(t, err, c10d.ErrAborted)
		assert.ErrorContains(t, err, "disk full")
	}
}

func TestABackgroundSaveThatFailsUnnoticedFailsTheJob(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	m := newJob(t, 1, 1).start(func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			saver, err := checkpoint.NewSaver(ctx, g.Group)
			if err == nil {
				assert.NoError(t, saver.Save(ctx, filepath.Join(file, "run"), map[string]checkpoint.Shard{"sum": {Tensor: tensor.Of(m.sum)}}, nil))
			}
			return err
		}
	})
	assert.ErrorContains(t, <-m.outcome, "checkpoint: saving "+file)
}

func TestAPanicEndsTheJob(t *testing.T) {
	j := newJob(t, 2, 2)
	a, b := j.start(), j.start(func(m *member) {
		m.fn = func(context.Context, *elastic.Generation) error { panic("bad index") }
	})
	require.EqualError(t, <-b.outcome, "panic: bad index")
	assert.ErrorContains(t, <-a.outcome, "its function panicked")
}

func TestNobodyWaitsForAMemberThatHasGone(t *testing.T) {
	j := newJob(t, 1, 2)
	release, split := make(chan struct{}), make(chan struct{})
	a := j.start(func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			if g.Size() == 1 {
				return j.count(ctx, g, m)
			}
			own, err := g.Split(ctx, 0, 0)
			close(split)
			if err != nil {
				return err
			}
			return own.Barrier(context.WithoutCancel(ctx)) // as a Saver does
		}
	})
	slow := j.start(func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			_, err := g.Split(ctx, 0, 0)
			<-release
			return errors.Join(err, ctx.Err())
		}
	})
	<-split
	slow.cancel()
	j.awaitSize(a)
	assert.Empty(t, j.record().Evicted, "a launcher would kill it")
	close(release)
	require.ErrorIs(t, <-slow.outcome, context.Canceled)
	j.finish(a)
}

type unreachable struct{ elastic.Registry }

func (unreachable) CompareAndSet(ctx context.Context, _, _ []byte) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAMemberCanLeaveARegistryThatDoesNotAnswer(t *testing.T) {
	m := newJob(t, 1, 1).start(func(m *member) { m.cfg.Registry = unreachable{m.cfg.Registry} })
	close(m.leave)
	require.NoError(t, <-m.outcome)
}

func TestAFailureThatKeepsComingBackEndsTheJob(t *testing.T) {
	j := newJob(t, 2, 2)
	calls := 0
	a, b := j.start(), j.start(func(m *member) {
		m.fn = func(context.Context, *elastic.Generation) error { calls++; return nil } // its peer goes on alone
	})
	for _, m := range []*member{a, b} {
		assert.ErrorContains(t, <-m.outcome, "5 generations in a row have ended at step 0")
	}
	assert.Equal(t, 5, calls)
}

func TestTooFewMembersFailAfterTheTimeout(t *testing.T) {
	j := newJob(t, 2, 2)
	j.cfg.Group.Timeout = 200 * time.Millisecond
	err := <-j.start().outcome
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "after 200ms the job has 1 of the 2 members that it needs")
}

func TestAMemberThatIsStuckInItsOwnCodeIsNamed(t *testing.T) {
	j := newJob(t, 2, 2)
	j.cfg.Group.Timeout = 2 * time.Second
	release := make(chan struct{})
	a, stuck := j.start(), j.start(func(m *member) {
		m.fn = func(context.Context, *elastic.Generation) error { <-release; return nil }
	})
	assert.ErrorContains(t, <-a.outcome, "is alive, but its function has not returned")
	close(release)
	require.ErrorIs(t, <-stuck.outcome, c10d.ErrAborted)
}

func TestNewcomersAloneDoNotStartAgain(t *testing.T) {
	j := newJob(t, 1, 1)
	a := j.start()
	j.awaitSize(a)
	a.cancel()
	require.Error(t, <-a.outcome)
	require.ErrorIs(t, <-j.start().outcome, elastic.ErrStateLost)
}

func TestAGenerationOutlivesTheRegistry(t *testing.T) {
	j := newJob(t, 2, 2)
	a, b := j.start(), j.start()
	j.awaitSize(a, b)
	require.NoError(t, j.server.Close())
	j.awaitSize(a, b)
	j.finish(a, b)

	j = newJob(t, 1, 2)
	a, b = j.start(), j.start()
	j.awaitSize(a, b)
	require.NoError(t, j.server.Close())
	a.cancel()
	require.Error(t, <-a.outcome)
	require.ErrorIs(t, <-b.outcome, store.ErrLost)
}

func TestShardedStateIsRefusedOrComesFromACheckpoint(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	train := func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			weights, grads := make([]float64, 6), make([]float64, 6)
			module := ddp.Module{Params: []ddp.Param{{Name: "w", Value: tensor.Of(weights), Grad: tensor.Of(grads)}}}
			model, err := fsdp.Wrap(ctx, g.Group, module, optim.SGD{LR: 1, Momentum: 0.5}, fsdp.Config{})
			if err != nil {
				return err
			}
			defer model.Close()
			state := model.State()
			state["step"] = checkpoint.Shard{Tensor: tensor.Of(m.sum)}
			if m.state.Step > 0 {
				_, err = checkpoint.LoadSharded(ctx, g.Group, dir, state)
			}
			for m.state.Step = m.sum[0]; err == nil && m.state.Step < 5; {
				if g.Size() == 3 && g.Rank() == 0 && m.state.Step == 3 {
					m.cancel()
				}
				copy(grads, []float64{1, 1, 1, 1, 1, 1})
				if err = model.Step(ctx); err == nil {
					m.state.Step++
				}
				if m.sum[0] = m.state.Step; err == nil && m.state.Step == 2 {
					err = checkpoint.SaveSharded(ctx, g.Group, dir, state, nil)
				}
				err = errors.Join(err, ctx.Err())
			}
			if err == nil {
				assert.Equal(t, -(1 + 1.5 + 1.75 + 1.875 + 1.9375), weights[0])
			}
			return err
		}
	}
	err := <-newJob(t, 1, 1).start(train).outcome
	require.ErrorIs(t, err, c10d.ErrInvalid)
	assert.ErrorContains(t, err, "leave State.Tensors nil")

	j := newJob(t, 2, 3)
	withoutTensors := func(m *member) { m.state.Tensors = nil }
	var failures int
	for _, m := range []*member{j.start(train, withoutTensors), j.start(train, withoutTensors), j.start(train, withoutTensors)} {
		if err := <-m.outcome; err != nil {
			require.ErrorIs(t, err, context.Canceled)
			failures++
		}
	}
	assert.Equal(t, 1, failures)
}

func TestAPipelineIsRefusedWhereTheStateIsReplicated(t *testing.T) {
	err := <-newJob(t, 1, 1).start(func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			stage := pipeline.Stage{Forward: func(context.Context, pipeline.Pass) error { return nil }}
			_, err := pipeline.New(ctx, g.Group, stage, pipeline.Config{Microbatches: 1})
			return err
		}
	}).outcome
	require.ErrorIs(t, err, c10d.ErrInvalid)
	assert.ErrorContains(t, err, "leave State.Tensors nil")
}

func TestBadSettingsAreRefused(t *testing.T) {
	registry := elastic.StoreRegistry(dial(t, serve(t)), "job")
	for want, cfg := range map[string]elastic.Config{
		"start the program with c10d run":  {},
		"Min is 3 and Max is 2":            {Registry: registry, Min: 3, Max: 2},
		"a job has 1 to 256 members":       {Registry: registry, Max: 257},
		"Silence is 3ns":                   {Registry: registry, Silence: 3},
		"differ in each generation":        {Registry: registry, Group: c10d.Config{Size: 2}},
		"MPI ends the whole job":           {Registry: registry, Group: c10d.Config{Backend: " MPI"}},
		"PyTorch's ranks cannot":           {Registry: registry, Group: c10d.Config{PyTorch: "2.14"}},
		`Config.Backend is "sockets", and`: {Registry: registry, Group: c10d.Config{Backend: "sockets"}},
	} {
		err := elastic.Run(t.Context(), cfg, &elastic.State{}, func(context.Context, *elastic.Generation) error { return nil })
		require.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	require.ErrorIs(t, elastic.Run(t.Context(), elastic.Config{}, nil, nil), c10d.ErrInvalid)
}
