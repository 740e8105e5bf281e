package elastic_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// withBuckets has a member make a DDP before it counts, which fails on all ranks if they differ.
func (j *job) withBuckets(bytes int) func(*member) {
	return func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			module := ddp.Module{Params: []ddp.Param{{Name: "w", Value: tensor.Of(make([]float32, 99)), Grad: tensor.Of(make([]float32, 99))}}}
			d, err := ddp.New(ctx, g.Group, module, ddp.Config{BucketBytes: bytes})
			if err != nil {
				return err
			}
			defer d.Close()
			return j.count(ctx, g, m)
		}
	}
}

func running(fn func(context.Context) error) func(*member) {
	return func(m *member) {
		m.fn = func(ctx context.Context, _ *elastic.Generation) error { return fn(ctx) }
	}
}

func TestANewcomerThatDiffersIsRejectedWhileTheJobRunsOn(t *testing.T) {
	j := newJob(t, 1, 3)
	a := j.start()
	j.awaitSize(a)
	for want, adjust := range map[string]func(*member){
		`the job's state has "sum" as int64[1], where this process has "sum" as int64[2]`: func(m *member) { m.sum = []int64{0, 0} },
		`where this process has no more tensors`:                                          func(m *member) { m.state.Tensors = nil },
		`the job has 1 to 3 members on shm, and this process has 1 to 4`:                  func(m *member) { m.cfg.Max = 4 },
		`this process has 1 to 3 members on auto`:                                         func(m *member) { m.cfg.Group.Backend = "auto" },
		`this process has SkipCallCheck true`:                                             func(m *member) { m.cfg.Group.SkipCallCheck = true },
		`this process has Silence 1h0m0s`:                                                 func(m *member) { m.cfg.Silence = time.Hour },
		`this process has Timeout 1m0s`:                                                   func(m *member) { m.cfg.Group.Timeout = time.Minute },
		`this process has HostTimeout 1s`:                                                 func(m *member) { m.cfg.Group.HostTimeout = time.Second },
	} {
		err := <-j.start(adjust).outcome
		require.ErrorIs(t, err, elastic.ErrRejected)
		require.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, 1, j.record().Number)
	j.finish(a)
}

// A loneBackend serves a group of one.
type loneBackend struct{ c10d.Backend }

func (loneBackend) Run(_ context.Context, call c10d.Call) error {
	if call.Src.Len() == 0 || call.Dst.Len() == 0 {
		return nil
	}
	return tensor.Copy(call.Dst, call.Src)
}

func (loneBackend) Close(error) error { return nil }

func TestANewcomerWithoutItsLibraryIsRejectedWhileTheJobRunsOn(t *testing.T) {
	t.Parallel()
	j := newJob(t, 1, 2)
	j.cfg.Group.Backend = ""
	backend := func(failure error) func(*member) {
		return func(m *member) {
			m.cfg.Group.NewBackend = func(_ context.Context, _ c10d.Membership) (c10d.Backend, error) { return loneBackend{}, failure }
		}
	}
	a := j.start(backend(nil))
	j.awaitSize(a)
	err := <-j.start(backend(errors.New("libfoo.so is missing"))).outcome
	require.ErrorIs(t, err, elastic.ErrRejected)
	assert.ErrorContains(t, err, "libfoo.so is missing")
	assert.Equal(t, 1, j.record().Number)
	j.finish(a)
}

func TestANewcomerWhoseFunctionFailsIsRejected(t *testing.T) {
	j := newJob(t, 2, 3)
	a, b := j.start(j.withBuckets(0)), j.start(j.withBuckets(0))
	j.awaitSize(a, b)
	errData := errors.New("no data on this host")
	for range 10 {
		err := <-j.start(j.withBuckets(100)).outcome
		require.ErrorIs(t, err, elastic.ErrRejected)
		require.ErrorIs(t, err, c10d.ErrMismatch)

		err = <-j.start(running(func(context.Context) error { return errData })).outcome
		require.ErrorIs(t, err, elastic.ErrRejected)
		require.ErrorIs(t, err, errData)

		require.EqualError(t, <-j.start(running(func(context.Context) error { panic("bad index") })).outcome, "panic: bad index")
		require.ErrorIs(t, <-j.start(running(func(context.Context) error { return nil })).outcome, elastic.ErrRejected)
		j.awaitSize(a, b)
	}
	j.finish(a, b)
}

func TestGoodNewcomersGetInBesideABadOne(t *testing.T) {
	j := newJob(t, 1, 4)
	formed, admit := make(chan struct{}), make(chan struct{})
	a := j.start(j.withBuckets(0), func(m *member) {
		count := m.fn
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			if g.Number == 1 {
				close(formed)
			}
			<-admit
			return count(ctx, g)
		}
	})
	<-formed
	b, bad, c := j.start(j.withBuckets(0)), j.start(j.withBuckets(100)), j.start(j.withBuckets(0))
	j.awaitAdmitted(3)
	close(admit)
	require.ErrorIs(t, <-bad.outcome, c10d.ErrMismatch)
	j.awaitSize(a, b, c)
	j.finish(a, b, c)
}

func TestANewcomerThatHangsHoldsUpTheJobForSeconds(t *testing.T) {
	t.Parallel()
	j := newJob(t, 1, 2)
	j.cfg.Silence = time.Second
	a := j.start()
	j.awaitSize(a)
	hanging, release := make(chan struct{}), make(chan struct{})
	hung := j.start(running(func(context.Context) error { close(hanging); <-release; return nil }))
	<-hanging
	j.awaitSize(a)
	j.finish(a)
	close(release)
	require.ErrorIs(t, <-hung.outcome, elastic.ErrFinished)
}

func TestARealErrorEndsTheJobDuringAProbationAndAfterIt(t *testing.T) {
	errDisk := errors.New("disk full")
	j := newJob(t, 1, 2)
	a := j.start(func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			if g.Number > 1 {
				return errDisk
			}
			return j.count(ctx, g, m)
		}
	})
	j.awaitSize(a)
	assert.ErrorContains(t, <-j.start().outcome, "disk full")
	require.Equal(t, errDisk, <-a.outcome)

	j = newJob(t, 1, 2)
	a = j.start()
	j.awaitSize(a)
	b := j.start(func(m *member) {
		m.fn = func(ctx context.Context, g *elastic.Generation) error {
			for range 2 {
				if err := errors.Join(g.CheckMembers(ctx), g.AllReduce(ctx, tensor.Of([]bool{false}), c10d.Max)); err != nil {
					return err
				}
			}
			return errDisk
		}
	})
	require.Equal(t, errDisk, <-b.outcome)
	assert.ErrorContains(t, <-a.outcome, "disk full")
}

// The job's end, such as a last save, is slower than any step so far. Without the newcomer, it would never be reached.
func TestANewcomerThatTheJobNeedsMayBeSlow(t *testing.T) {
	for _, slowRank := range []int{0, 1} {
		t.Run(fmt.Sprint("rank ", slowRank), func(t *testing.T) {
			t.Parallel()
			j := newJob(t, 2, 2)
			j.cfg.Silence = time.Second
			save := func(m *member) {
				m.fn = func(ctx context.Context, g *elastic.Generation) error {
					switch {
					case g.Number == 1:
						return j.count(ctx, g, m)
					case g.Rank() == slowRank:
						err := timeouts.Sleep(ctx, j.cfg.Silence+timeouts.Newcomer+time.Second)
						assert.NoError(t, err, "the save was interrupted")
					}
					return nil
				}
			}
			a, b := j.start(save), j.start(save)
			j.awaitSize(a, b)
			b.cancel()
			require.Error(t, <-b.outcome)
			j.finish(a, j.start(save))
		})
	}
}

func TestANewcomerThatHangsMakesWayOnceAnotherHasCome(t *testing.T) {
	t.Parallel()
	j := newJob(t, 2, 2)
	j.cfg.Silence = time.Second
	a, b := j.start(), j.start()
	j.awaitSize(a, b)
	b.cancel()
	require.Error(t, <-b.outcome)
	hanging := make(chan struct{})
	hung := j.start(running(func(ctx context.Context) error { close(hanging); <-ctx.Done(); return ctx.Err() }))
	<-hanging
	c := j.start()
	j.awaitSize(a, c)
	j.finish(a, c)
	require.ErrorIs(t, <-hung.outcome, elastic.ErrFinished)
}
