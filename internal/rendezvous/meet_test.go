package rendezvous

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// testTimeout bounds what must happen; brief is a deadline that is meant to pass.
	testTimeout = time.Minute
	brief       = 50 * time.Millisecond
)

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// together runs n ranks at once and returns their errors.
func together(n int, rank func(int) error) []error {
	errs := make([]error, n)
	var ranks sync.WaitGroup
	for i := range n {
		ranks.Go(func() { errs[i] = rank(i) })
	}
	ranks.Wait()
	return errs
}

func meet(ctx context.Context, s store.Store, rank, size int, agree string) error {
	_, err := Meet(ctx, s, "world", rank, size, agree)
	return err
}

// checkIn meets and fails unless the meeting's store is new and shared by all.
func checkIn(ctx context.Context, s store.Store, name string, rank, size int) error {
	shared, err := Meet(ctx, s, name, rank, size, "")
	if err != nil {
		return err
	}
	if visits, err := shared.Add(ctx, strconv.Itoa(rank), 1); visits != 1 {
		return errors.Join(errors.New("the store is not fresh"), err)
	}
	return shared.Wait(ctx, strconv.Itoa((rank+1)%size))
}

// spy counts the requests that Meet makes, and reports each rank that waits.
type spy struct {
	store.Store
	requests atomic.Int64
	waiting  chan struct{}
}

func spyOn(s store.Store) *spy { return &spy{Store: s, waiting: make(chan struct{}, 8)} }

func (s *spy) counted() store.Store {
	s.requests.Add(1)
	return s.Store
}

func (s *spy) Get(ctx context.Context, key string) ([]byte, error) {
	s.waiting <- struct{}{}
	return s.counted().Get(ctx, key)
}

func (s *spy) Set(ctx context.Context, key string, value []byte) error {
	return s.counted().Set(ctx, key, value)
}

func (s *spy) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return s.counted().Add(ctx, key, delta)
}

func (s *spy) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return s.counted().CompareAndSet(ctx, key, expected, desired)
}

func (s *spy) Wait(ctx context.Context, keys ...string) error { return s.counted().Wait(ctx, keys...) }

func (s *spy) Check(ctx context.Context, keys ...string) (bool, error) {
	return s.counted().Check(ctx, keys...)
}

// arrive returns once the rank waits for the others.
func arrive(ctx context.Context, s store.Store, rank, size int, agree string) <-chan error {
	watched := spyOn(s)
	done := background(func() error { return meet(ctx, watched, rank, size, agree) })
	select {
	case <-watched.waiting:
	case <-ctx.Done():
	}
	return done
}

func assertMissing(t *testing.T, err, cause error, ranks ...int) {
	t.Helper()
	var missing *MissingError
	require.ErrorAs(t, err, &missing)
	assert.Equal(t, ranks, missing.Ranks)
	assert.ErrorIs(t, err, cause)
}

func TestMeetWaitsForTheLastRank(t *testing.T) {
	ctx, s := within(t, testTimeout), store.NewMemory()
	first, second := arrive(ctx, s, 2, 3, ""), arrive(ctx, s, 1, 3, "")
	assert.Empty(t, first)
	assert.Empty(t, second)
	assert.NoError(t, errors.Join(meet(ctx, s, 0, 3, ""), <-first, <-second))
}

func TestANameCanBeMetAgainWithAnySize(t *testing.T) {
	ctx, s := within(t, testTimeout), store.NewMemory()
	for _, size := range []int{2, 5, 1, 3} {
		require.NoError(t, errors.Join(together(size, func(rank int) (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				err = checkIn(ctx, s, "again", rank, size)
			}
			return err
		})...))
	}
}

func TestAnyTextIsANameOfItsOwn(t *testing.T) {
	ctx, s := within(t, testTimeout), store.NewMemory()
	names := []string{"", "a", "a/0", "a/0/data", "\xff", "\xfe", strings.Repeat("long", 10000)}
	assert.NoError(t, errors.Join(together(2*len(names), func(i int) error {
		return checkIn(ctx, s, names[i/2], i%2, 2)
	})...))
}

func TestDisagreementReachesEveryRankEvenALateOne(t *testing.T) {
	for want, odd := range map[string]terms{
		`rank 0 has "shm", rank 1 has "gloo"`:                       {Size: 3, Agree: "gloo"},
		"rank 0 has size 3, rank 1 has size 2":                      {Size: 2, Agree: "shm"},
		`rank 0 has size 3 and "shm", rank 1 has size 4 and "\xff"`: {Size: 4, Agree: "\xff"},
	} {
		ctx, s := within(t, testTimeout), store.NewMemory()
		first := arrive(ctx, s, 0, 3, "shm")
		oddErr := meet(ctx, s, 1, odd.Size, odd.Agree)
		// Rank 1 tries again before rank 2 has come at all.
		retried := arrive(ctx, s, 1, 3, "shm")
		for _, err := range []error{oddErr, meet(ctx, s, 2, 3, "shm"), <-first} {
			require.ErrorIs(t, err, ErrDisagree)
			assert.ErrorContains(t, err, want)
		}
		again := arrive(ctx, s, 0, 3, "shm")
		assert.NoError(t, errors.Join(meet(ctx, s, 2, 3, "shm"), <-retried, <-again))
	}
}

func TestTwoClaimsToOneRankFailTheMeeting(t *testing.T) {
	ctx, s := within(t, testTimeout), store.NewMemory()
	first := arrive(ctx, s, 1, 3, "")
	for _, err := range []error{meet(ctx, s, 1, 3, ""), <-first, meet(ctx, s, 2, 3, "")} {
		require.ErrorIs(t, err, ErrDisagree)
		assert.Regexp(t, `both process \d+ on ".*" and process \d+ on ".*" claim rank 1`, err.Error())
	}
}

func TestEveryRankLearnsWhoWasMissing(t *testing.T) {
	ctx, s := within(t, testTimeout), store.NewMemory()
	patient := arrive(ctx, s, 2, 8, "")
	for _, err := range []error{meet(within(t, time.Second), s, 6, 8, ""), <-patient} {
		assertMissing(t, err, context.DeadlineExceeded, 0, 1, 3, 4, 5, 7)
		assert.ErrorContains(t, err, "ranks 0-1, 3-5, 7 never arrived before rank 6 gave up")
	}
	require.NoError(t, ctx.Err())
	assert.NoError(t, errors.Join(together(8, func(rank int) error { return meet(ctx, s, rank, 8, "") })...))
}

func TestRanksThatGiveUpTogetherReportTheSame(t *testing.T) {
	ctx, cancel := context.WithCancel(within(t, testTimeout))
	s := store.NewMemory()
	var results []<-chan error
	for rank := range 7 {
		results = append(results, arrive(ctx, s, rank, 8, ""))
	}
	cancel()
	for _, result := range results {
		assertMissing(t, <-result, context.Canceled, 7)
	}
}

func TestMeetRefusesARankOutsideTheGroup(t *testing.T) {
	for _, c := range [][2]int{{-1, 2}, {2, 2}, {0, 0}, {0, maxSize + 1}} {
		assert.ErrorContains(t, meet(t.Context(), store.NewMemory(), c[0], c[1], ""), "no rank")
	}
}

func TestLongListsOfRanksAreCutShort(t *testing.T) {
	var odd []int
	for rank := 1; rank < 1000; rank += 2 {
		odd = append(odd, rank)
	}
	assert.Regexp(t, `^ranks 1, 3, .*, 63 and 468 more never arrived$`, (&MissingError{Ranks: odd}).Error())
}

// stalling is the store of a rank that stands still once it has counted itself.
type stalling struct {
	store.Store
	stall func()
}

func (s stalling) Add(ctx context.Context, key string, delta int64) (int64, error) {
	sum, err := s.Store.Add(ctx, key, delta)
	if strings.HasSuffix(key, arrivedKey) {
		s.stall()
	}
	return sum, err
}

func TestARankThatStallsInTheMeetingIsNamed(t *testing.T) {
	s := store.NewMemory()
	impatient, cancel := context.WithCancel(t.Context())
	first := arrive(impatient, s, 0, 2, "")
	_ = meet(within(t, testTimeout), stalling{s, func() {
		cancel()
		assertMissing(t, <-first, context.Canceled, 1)
	}}, 1, 2, "")
}
