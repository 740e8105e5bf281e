package membership

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
	"github.com/goc10d/goc10d/internal/testing/storetest"
	"github.com/goc10d/goc10d/internal/timeouts"
)

func restartable(s store.Store, rank, size int, restarts rendezvous.Restarts) member {
	m := rankOf(s, rank, size)
	m.Restarts = restarts
	return m
}

// mortal returns the store of a process that is killed after so many requests, or when kill is called.
func mortal(s store.Store, requests int64) (spy *storetest.Spy, kill func()) {
	var killed atomic.Bool
	spy = storetest.NewSpy(s)
	spy.Before = func(string) error {
		if killed.Load() || spy.Requests.Load() > requests {
			return errBoom
		}
		return nil
	}
	return spy, func() { killed.Store(true) }
}

// leaveAttempt runs some of three ranks until they can go no further, and then stops them as a
// launcher does. The last is killed after so many requests, and the result says whether it made them.
func leaveAttempt(t *testing.T, s store.Store, ranks []int, requests int64, restarts rendezvous.Restarts, graceful bool) bool {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var spy *storetest.Spy
	var kills []func()
	var results []<-chan error
	for i, rank := range ranks {
		var kill func()
		limit := int64(1000)
		if i == len(ranks)-1 {
			limit = requests
		}
		spy, kill = mortal(s, limit)
		kills, results = append(kills, kill), append(results, restartable(spy, rank, 3, restarts).start(ctx))
	}
	if !graceful {
		for _, kill := range kills {
			kill()
		}
	}
	cancel()
	for _, result := range results {
		<-result
	}
	return spy.Requests.Load() > requests
}

// assertAttemptForms starts the ranks one by one, and checks that none connects before the last has come.
func assertAttemptForms(t *testing.T, s store.Store, order []int, restarts rendezvous.Restarts) {
	var connects atomic.Int32
	var results []<-chan error
	for _, rank := range order {
		assert.Zero(t, connects.Load())
		m := restartable(s, rank, len(order), restarts)
		m.connect = func(ctx context.Context, s store.Store) error { connects.Add(1); return m.exchange(ctx, s) }
		results = append(results, m.start(asynctest.Within(t, time.Minute)))
	}
	for _, result := range results {
		require.NoError(t, <-result)
	}
	assert.EqualValues(t, len(order), connects.Load())
}

func TestAnAttemptFormsWhateverTheLastOneLeft(t *testing.T) {
	for _, restarts := range []rendezvous.Restarts{rendezvous.RestartsLeft, rendezvous.NoRestartsLeft} {
		for _, graceful := range []bool{false, true} {
			for _, earlier := range [][]int{{0}, {2}, {0, 1}, {0, 1, 2}} {
				for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0}, {3, 2, 1, 0}} {
					t.Run(fmt.Sprint(restarts, graceful, earlier, order), func(t *testing.T) {
						for at, reached := int64(0), true; reached; at++ {
							inBubble(t, func(t *testing.T, s *storetest.Spy) {
								reached = leaveAttempt(t, s, earlier, at, restarts, graceful)
								assertAttemptForms(t, s, order, restarts)
							})
						}
					})
				}
			}
		}
	}
}

// Under a static rendezvous, torchrun restarts the ranks of one node and leaves the others running.
func TestWaitingRanksJoinOneThatIsRestartedAgainAndAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		start := func(rank int) <-chan error {
			return restartable(s, rank, 3, rendezvous.RestartsLeft).start(t.Context())
		}
		waiting := start(0)
		for range 3 {
			leaveAttempt(t, s, []int{1}, 1000, rendezvous.RestartsLeft, false)
		}
		last := start(2)
		assert.NoError(t, errors.Join(<-start(1), <-last, <-waiting))
	})
}

func TestARestartEndsTheWaitOfRanksThatWereConnecting(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		spy, kill := mortal(s, 1000)
		doomed := restartable(spy, 1, 2, rendezvous.RestartsLeft)
		doomed.connect = func(context.Context, store.Store) error { kill(); return errBoom }
		connecting := restartable(s, 0, 2, rendezvous.RestartsLeft).start(t.Context())
		require.ErrorIs(t, doomed.form(t.Context()), errBoom)

		restarted := restartable(s, 1, 2, rendezvous.RestartsLeft).start(t.Context())
		assertBlames(t, <-connecting, fault.ErrPeerLost, 1, "rank 1 was started again")
		assert.NoError(t, errors.Join(restartable(s, 0, 2, rendezvous.RestartsLeft).form(t.Context()), <-restarted))
	})
}

func TestLiveRanksThatConflictAreNamedAtOnceDespiteRestarts(t *testing.T) {
	for want, other := range map[string][2]int{"claim rank 1": {1, 3}, "rank 1 has size 3, rank 2 has size 4": {2, 4}} {
		inBubble(t, func(t *testing.T, s *storetest.Spy) {
			start := time.Now()
			first := restartable(s, 1, 3, rendezvous.RestartsLeft).start(t.Context())
			for _, err := range []error{restartable(s, other[0], other[1], rendezvous.RestartsLeft).form(t.Context()), <-first} {
				assertBlames(t, err, fault.ErrMismatch, fault.NoRank, want)
			}
			assert.Zero(t, time.Since(start))
		})
	}
}

func TestALateRankGetsAFailureOnlyIfNoRestartFollowsIt(t *testing.T) {
	giveUp := func(t *testing.T, s store.Store, restarts rendezvous.Restarts) {
		err := restartable(s, 0, 2, restarts).form(asynctest.Within(t, time.Second))
		assertBlames(t, err, context.DeadlineExceeded, 1, "rank 1 never arrived")
	}
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		giveUp(t, s, rendezvous.NoRestartsLeft)
		err := restartable(s, 1, 2, rendezvous.RestartsLeft).form(t.Context())
		assertBlames(t, err, context.DeadlineExceeded, 1, "rank 1 never arrived")
	})
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		giveUp(t, s, rendezvous.RestartsLeft)
		assertAttemptForms(t, s, []int{1, 0}, rendezvous.NoRestartsLeft)
	})
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		giveUp(t, s, rendezvous.NoRestartsLeft)
		assertAttemptForms(t, s, []int{2, 1, 0}, rendezvous.NoRestartsLeft) // an elastic job has grown
	})
}

func TestRestartableRanksFormRepeatedlyAndLeaveNoKey(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		require.NoError(t, errors.Join(asynctest.Together(5, func(rank int) (err error) {
			for i := 0; i < 100 && err == nil; i++ {
				err = restartable(s, rank, 5, rendezvous.RestartsLeft).form(t.Context())
			}
			return err
		})...))
		assert.Empty(t, s.Keys())
	})
}

func TestRequestsPerRankAfterARestartDoNotGrowWithTheGroup(t *testing.T) {
	for _, size := range []int{4, 64, 512} {
		synctest.Test(t, func(t *testing.T) {
			s := store.NewMemory()
			spy, kill := mortal(s, 1<<30)
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(timeouts.Poll, func() { kill(); cancel() })
			asynctest.Together(size/2, func(rank int) error { return restartable(spy, rank, size, rendezvous.RestartsLeft).form(ctx) })

			require.NoError(t, errors.Join(asynctest.Together(size, func(rank int) error {
				if rank < size/2 {
					time.Sleep(timeouts.Poll) // so that the others enter the dead round, which costs the most
				}
				spy := storetest.NewSpy(s)
				cfg := restartable(spy, rank, size, rendezvous.RestartsLeft).Config
				_, err := Form(t.Context(), cfg, func(context.Context, store.Store) error { return nil })
				assert.LessOrEqual(t, spy.Requests.Load(), int64(32))
				return err
			})...))
		})
	}
}
