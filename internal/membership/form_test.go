package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
	"github.com/goc10d/goc10d/internal/testing/storetest"
	"github.com/goc10d/goc10d/internal/timeouts"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// Most tests run on a fake clock, on which a wait without a deadline is reported as a deadlock.
func inBubble(t *testing.T, test func(*testing.T, *storetest.Spy)) {
	synctest.Test(t, func(t *testing.T) { test(t, storetest.NewSpy(store.NewMemory())) })
}

// member is one rank's call of Form. Unless connect is set, it fails if its keys are not new and shared.
type member struct {
	Config
	connect func(context.Context, store.Store) error
}

func rankOf(s store.Store, rank, size int) member {
	return member{Config: Config{Store: s, Name: "world", Rank: rank, Size: size, Settings: "shm"}}
}

func (m member) exchange(ctx context.Context, s store.Store) error {
	if visits, err := s.Add(ctx, strconv.Itoa(m.Rank), 1); visits != 1 {
		return errors.Join(errors.New("the keys are not new"), err)
	}
	return s.Wait(ctx, strconv.Itoa((m.Rank+1)%m.Size))
}

// form also releases the round, as closing the group does.
func (m member) form(ctx context.Context) error {
	if m.connect == nil {
		m.connect = m.exchange
	}
	round, err := Form(ctx, m.Config, m.connect)
	if err == nil {
		round.Release(context.WithoutCancel(ctx))
	}
	return err
}

// start returns once the rank has gone as far as it can.
func (m member) start(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- m.form(ctx) }()
	synctest.Wait()
	return done
}

func assertBlames(t *testing.T, err, kind error, peer int, message string) {
	t.Helper()
	require.ErrorIs(t, err, kind)
	blamed, _ := fault.Blamed(err)
	assert.Equal(t, peer, blamed, err)
	assert.ErrorContains(t, err, message)
}

func assertAllForm(t *testing.T, s store.Store, size int) {
	t.Helper()
	assert.NoError(t, errors.Join(asynctest.Together(size, func(rank int) error { return rankOf(s, rank, size).form(t.Context()) })...))
}

func TestNoRankConnectsBeforeTheLastArrives(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		var connects atomic.Int32
		start := func(rank int) <-chan error {
			m := rankOf(s, rank, 3)
			m.connect = func(context.Context, store.Store) error { connects.Add(1); return nil }
			return m.start(t.Context())
		}
		first, second := start(2), start(1)
		assert.Zero(t, connects.Load())
		assert.NoError(t, errors.Join(<-start(0), <-first, <-second))
	})
}

func TestANameCanFormAgainWithAnySizeAndLeavesNoKey(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		for _, size := range []int{2, 5, 1, 3} {
			require.NoError(t, errors.Join(asynctest.Together(size, func(rank int) (err error) {
				for i := 0; i < 20 && err == nil; i++ {
					err = rankOf(s, rank, size).form(t.Context())
				}
				return err
			})...))
		}
		assert.Empty(t, s.Keys())
	})
}

func TestAnyTextIsANameOfItsOwn(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		names := []string{"", "a", "a/0", "a/0/data", "\xff", "\xfe", strings.Repeat("long", 10000)}
		assert.NoError(t, errors.Join(asynctest.Together(2*len(names), func(i int) error {
			m := rankOf(s, i%2, 2)
			m.Name = names[i/2]
			return m.form(t.Context())
		})...))
	})
}

func TestDisagreementReachesEveryRankEvenALateOne(t *testing.T) {
	for want, odd := range map[string]Config{
		`rank 0 has "shm", rank 1 has "gloo"`:                       {Size: 3, Settings: "gloo"},
		"rank 0 has size 3, rank 1 has size 2":                      {Size: 2, Settings: "shm"},
		`rank 0 has size 3 and "shm", rank 1 has size 4 and "\xff"`: {Size: 4, Settings: "\xff"},
	} {
		inBubble(t, func(t *testing.T, s *storetest.Spy) {
			first := rankOf(s, 0, 3).start(t.Context())
			odd.Store, odd.Name, odd.Rank = s, "world", 1
			oddErr := <-member{Config: odd}.start(t.Context())
			assert.Empty(t, first, "rank 0, with which the store may end, waits for rank 2")
			for _, err := range []error{oddErr, rankOf(s, 2, 3).form(t.Context()), <-first} {
				assertBlames(t, err, fault.ErrMismatch, fault.NoRank, want)
			}
			assertAllForm(t, s, 3)
		})
	}
}

func TestTwoClaimsToOneRankFailTheRound(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		first := rankOf(s, 1, 3).start(t.Context())
		for _, err := range []error{rankOf(s, 1, 3).form(t.Context()), <-first, rankOf(s, 2, 3).form(t.Context())} {
			require.ErrorIs(t, err, fault.ErrMismatch)
			assert.Regexp(t, `both process \d+ on ".*" and process \d+ on ".*" claim rank 1`, err.Error())
		}
	})
}

func TestEveryRankLearnsWhoNeverArrivedEvenThatRank(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		patient := rankOf(s, 2, 8).start(t.Context())
		errs := []error{rankOf(s, 6, 8).form(asynctest.Within(t, time.Second)), <-patient}
		for _, late := range []int{0, 1, 3, 4, 5, 7} {
			errs = append(errs, rankOf(s, late, 8).form(t.Context()))
		}
		for _, err := range errs {
			assertBlames(t, err, context.DeadlineExceeded, 0, "ranks 0, 1, 3-5, 7 never arrived before rank 6 gave up")
		}
		assert.Empty(t, s.Keys())
		assertAllForm(t, s, 8)
	})
}

func TestALateRankJoinsOneThatTriesAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		for range 3 {
			require.ErrorIs(t, rankOf(s, 0, 2).form(asynctest.Within(t, time.Second)), context.DeadlineExceeded)
		}
		again := rankOf(s, 0, 2).start(t.Context())
		assert.NoError(t, errors.Join(rankOf(s, 1, 2).form(t.Context()), <-again))
	})
}

func TestRanksThatGiveUpTogetherReportTheSame(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		ctx, cancel := context.WithCancel(t.Context())
		var results []<-chan error
		for rank := range 7 {
			results = append(results, rankOf(s, rank, 8).start(ctx))
		}
		cancel()
		for _, result := range results {
			assertBlames(t, <-result, context.Canceled, 7, "rank 7 never arrived")
		}
	})
}

// At request 0 the context has ended before the call.
func TestACancellationAtAnyRequestEndsAllRanksAlikeAtOnce(t *testing.T) {
	for at, reached := int32(0), true; reached; at++ {
		inBubble(t, func(t *testing.T, s *storetest.Spy) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			victim, start := storetest.NewSpy(s), time.Now()
			var requests atomic.Int32
			victim.Before = func(string) error {
				if requests.Add(1) > at {
					cancel()
				}
				return nil
			}
			errs := asynctest.Together(3, func(rank int) error {
				if rank == 1 {
					return rankOf(victim, rank, 3).form(ctx)
				}
				return rankOf(s, rank, 3).form(t.Context())
			})
			if reached = requests.Load() > at; errs[1] == nil {
				require.NoError(t, errors.Join(errs...))
			} else {
				require.ErrorIs(t, errs[1], context.Canceled)
				assertBlames(t, errs[0], fault.ErrAborted, 1, "rank 1 gave up: context canceled")
				assertBlames(t, errs[2], fault.ErrAborted, 1, "rank 1 gave up: context canceled")
			}
			assert.Zero(t, time.Since(start))
			assert.Empty(t, s.Keys())
		})
	}
}

func TestARankThatCannotConnectIsNamedWithItsReason(t *testing.T) {
	for cause, kind := range map[error]error{errBoom: fault.ErrAborted, fault.Newf(fault.ErrUnavailable, "boom"): fault.ErrUnavailable} {
		inBubble(t, func(t *testing.T, s *storetest.Spy) {
			start := time.Now()
			errs := asynctest.Together(4, func(rank int) error {
				m := rankOf(s, rank, 4)
				switch rank {
				case 2:
					m.connect = func(context.Context, store.Store) error { time.Sleep(timeouts.Poll); return cause }
				case 3: // its backend notices first, and blames a rank that is not at fault
					m.connect = func(context.Context, store.Store) error { return fault.Blame(0, fault.ErrPeerLost) }
				}
				return m.form(t.Context())
			})
			assert.Equal(t, cause, errs[2])
			for _, rank := range []int{0, 1, 3} {
				assertBlames(t, errs[rank], kind, 2, "group aborted: rank 2 failed: boom")
			}
			assert.Equal(t, timeouts.Poll, time.Since(start))
		})
	}
}

func TestADeadlineNamesARankThatStopsAtAnyRequest(t *testing.T) {
	for at, formed := int32(1), false; !formed; at++ {
		inBubble(t, func(t *testing.T, s *storetest.Spy) {
			victim, resumed := storetest.NewSpy(s), make(chan struct{})
			var requests atomic.Int32
			victim.Before = func(string) error {
				if requests.Add(1) >= at {
					<-resumed
				}
				return nil
			}
			// The victim comes last, so it is also the one that opens the barrier.
			first, second := rankOf(s, 0, 3).start(asynctest.Within(t, time.Minute)), rankOf(s, 2, 3).start(t.Context())
			stopped := rankOf(victim, 1, 3).start(t.Context())
			errs := []error{<-first, <-second}
			close(resumed)
			<-stopped
			if formed = errs[0] == nil; formed {
				require.NoError(t, errs[1])
				return
			}
			for _, err := range errs {
				assertBlames(t, err, context.DeadlineExceeded, 1, "rank 1 ")
			}
		})
	}
}

func TestADeadlineNamesTheEndOfAChainOfWaits(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		for _, err := range asynctest.Together(4, func(rank int) error {
			m := rankOf(s, rank, 4)
			m.connect = func(ctx context.Context, s store.Store) error {
				if rank == 2 {
					return timeouts.Sleep(ctx, time.Hour)
				}
				return s.Wait(ctx, fmt.Sprint("address of rank ", (rank+1)%4))
			}
			return m.form(asynctest.Within(t, time.Minute))
		}) {
			assertBlames(t, err, context.DeadlineExceeded, 2, "rank 2 ")
		}
	})
}

func TestARankThatIsStuckReadingAKeyThatIsSetIsLate(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		victim, resumed := storetest.NewSpy(s), make(chan struct{})
		var stuck atomic.Bool
		victim.Before = func(key string) error {
			if strings.HasSuffix(key, "/backend/0") && !stuck.Swap(true) {
				<-resumed
			}
			return nil
		}
		first, second := rankOf(s, 0, 2).start(asynctest.Within(t, time.Minute)), rankOf(victim, 1, 2).start(t.Context())
		assertBlames(t, <-first, context.DeadlineExceeded, 1, "rank 1 arrived but did not finish connecting")
		close(resumed)
		assert.ErrorIs(t, <-second, context.DeadlineExceeded)
	})
}

func TestAPolledLossEndsTheRoundForAll(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		unaware, m := rankOf(s, 0, 3).start(t.Context()), rankOf(s, 1, 3)
		m.FindLost = func() int { return 2 }
		for _, err := range []error{m.form(t.Context()), <-unaware} {
			assertBlames(t, err, fault.ErrPeerLost, 2, "rank 2 died or left")
		}
	})
}

func TestANameIsTakenOverFromARankThatDiedFreeingIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		require.NoError(t, s.Set(t.Context(), (&Round{cfg: Config{Name: "world"}}).nameKey(), []byte(deleting)))
		assertAllForm(t, s, 3)
		assert.Empty(t, s.Keys())
	})
}

// The key may hold a newer round by the time that a second delete came.
func TestARoundDoesNotFreeANameThatAnotherIsFreeing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *storetest.Spy) {
		old := &Round{ID: "old", cfg: Config{Store: s, Name: "world"}}
		require.NoError(t, s.Set(t.Context(), old.nameKey(), []byte(deleting+"new")))
		require.NoError(t, old.freeName(t.Context()))
		assert.Len(t, s.Keys(), 1)
	})
}

func TestRequestsPerRankDoNotGrowWithTheGroup(t *testing.T) {
	for _, size := range []int{16, 64, 256, 1000} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		server, ctx := store.Serve(l), asynctest.Within(t, 2*time.Minute)
		require.NoError(t, errors.Join(asynctest.Together(size, func(rank int) error {
			client, err := store.Dial(ctx, l.Addr().String())
			if err != nil {
				return err
			}
			spy := storetest.NewSpy(client)
			_, err = Form(ctx, rankOf(spy, rank, size).Config, func(context.Context, store.Store) error { return nil })
			assert.LessOrEqual(t, spy.Requests.Load(), int64(13))
			return errors.Join(err, client.Close())
		})...))
		require.NoError(t, server.Close())
	}
}
