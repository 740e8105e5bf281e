package c10d_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/mocks"
	"github.com/goc10d/goc10d/internal/testing/storetest"
)

func TestInitRefusesBadSettingsBeforeItUsesTheStore(t *testing.T) {
	for _, name := range []string{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "C10D_BACKEND"} {
		t.Setenv(name, "")
	}
	untouched := mocks.NewMockStore(gomock.NewController(t))
	for _, c := range []struct {
		cfg     c10d.Config
		message string
	}{
		{c10d.Config{}, "RANK"},
		{c10d.Config{Size: 2}, "MASTER_ADDR"},
		{c10d.Config{Size: 2, InitMethod: "smoke://signals"}, "smoke"},
		{c10d.Config{Store: untouched, Size: 2, Rank: 2}, "Rank"},
		{c10d.Config{Store: untouched, Size: -1}, "Size"},
		{c10d.Config{Store: untouched, Size: 1, Timeout: -1}, "Timeout"},
		{c10d.Config{Store: untouched, Size: 1, InitMethod: "env://"}, "InitMethod"},
		{c10d.Config{Store: untouched, Size: 1, Backend: "shm", NewBackend: using(nil)}, "both Backend and NewBackend"},
		{c10d.Config{Store: untouched, Size: 1, Backend: "pigeon"}, `Config.Backend is "pigeon"`},
	} {
		g, err := c10d.Init(t.Context(), c.cfg)
		assert.Nil(t, g)
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, c.message)
		assert.Equal(t, "Init", opError(t, err).Op)
	}

	_, err := c10d.Init(nil, c10d.Config{Store: untouched, Size: 1}) //nolint:staticcheck // the input under test
	assert.ErrorIs(t, err, c10d.ErrInvalid)

	t.Setenv("C10D_BACKEND", "pigeon")
	_, err = c10d.Init(t.Context(), c10d.Config{Store: untouched, Size: 1})
	assert.ErrorContains(t, err, `C10D_BACKEND is "pigeon"`)
}

// The later requests are those of the C++ library, whose errors come back through it.
func TestInitReportsAStoreThatFailsAtAnyRequest(t *testing.T) {
	for from := int64(1); ; from++ {
		s := storetest.NewSpy(store.NewMemory())
		s.Before = func(string) error {
			if s.Requests.Load() >= from {
				return errBoom
			}
			return nil
		}
		g, err := c10d.Init(t.Context(), c10d.Config{Backend: "shm", Store: s, Size: 1})
		if err == nil {
			// The one request that Init can do without repeats the outcome.
			require.LessOrEqual(t, s.Requests.Load(), from)
			require.Greater(t, from, int64(10))
			require.NoError(t, g.Close())
			return
		}
		assert.ErrorIs(t, err, errBoom, "from request %d", from)
	}
}

func TestTooManyRanksForOneHostAreRefusedAtOnce(t *testing.T) {
	untouched := mocks.NewMockStore(gomock.NewController(t))
	for _, backend := range []string{"shm", "threaded"} {
		_, err := c10d.Init(t.Context(), c10d.Config{Backend: backend, Store: untouched, Size: 1025})
		require.ErrorIs(t, err, c10d.ErrInvalid)
		// The library has the same limit.
		_, inLibrary := bindings.NewGroup(t.Context(), bindings.Config{Backend: backend, Size: 1025, Timeout: time.Second})
		assert.ErrorContains(t, err, inLibrary.Error())
	}
}

func TestInitListsTheRanksThatNeverCame(t *testing.T) {
	_, err := c10d.Init(t.Context(), c10d.Config{Store: store.NewMemory(), Rank: 1, Size: 4, Timeout: 200 * time.Millisecond})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Regexp(t, `0.*2.*3`, opError(t, err).Err.Error())
	assert.Equal(t, 0, opError(t, err).Peer)
}

// stallingStore never sets a key of the backend's.
type stallingStore struct {
	store.Store
	released chan struct{}
}

func (s stallingStore) Set(ctx context.Context, key string, value []byte) error {
	if strings.Contains(key, "/backend/") {
		<-s.released
		return errBoom
	}
	return s.Store.Set(ctx, key, value)
}

// The fake clock brings the deadline only once every rank has gone as far as it can.
func TestInitNamesARankThatStallsWhileItConnects(t *testing.T) {
	const size = 4
	for _, backend := range []string{"threaded", "shm"} {
		for victim := range size {
			synctest.Test(t, func(t *testing.T) {
				shared, released := store.NewMemory(), make(chan struct{})
				defer close(released)
				errs := make(chan error, size)
				for rank := range size {
					cfg := c10d.Config{Backend: backend, Store: shared, Rank: rank, Size: size, Timeout: time.Minute}
					if rank == victim {
						cfg.Store = stallingStore{shared, released}
					}
					go func() {
						_, err := c10d.Init(t.Context(), cfg)
						errs <- err
					}()
				}
				for range size - 1 {
					err := <-errs
					require.ErrorIs(t, err, context.DeadlineExceeded)
					assert.ErrorContains(t, err, fmt.Sprintf(": rank %d arrived but did not finish connecting", victim))
					assert.Equal(t, victim, opError(t, err).Peer, backend)
				}
			})
		}
	}
}

func TestInitTellsRanksThatDisagree(t *testing.T) {
	shared, errs := store.NewMemory(), make(chan error)
	for rank, backend := range []string{"shm", "threaded"} {
		go func() {
			_, err := c10d.Init(t.Context(), c10d.Config{Backend: backend, Store: shared, Rank: rank, Size: 2})
			errs <- err
		}()
	}
	for range 2 {
		err := <-errs
		assert.ErrorIs(t, err, c10d.ErrMismatch)
		assert.Regexp(t, "shm.*threaded|threaded.*shm", err)
	}
}

func TestInitReportsTheErrorOfNewBackend(t *testing.T) {
	_, err := c10d.Init(t.Context(), c10d.Config{
		Store: store.NewMemory(), Size: 1,
		NewBackend: func(context.Context, c10d.Membership) (c10d.Backend, error) { return nil, errBoom },
	})
	assert.ErrorIs(t, err, errBoom)
}

func TestInitRefusesANilBackend(t *testing.T) {
	_, err := c10d.Init(t.Context(), c10d.Config{Store: store.NewMemory(), Size: 1, NewBackend: using(nil)})
	assert.ErrorIs(t, err, c10d.ErrInvalid)
}

func TestEachGroupGetsItsOwnBackendAndKeys(t *testing.T) {
	controller := gomock.NewController(t)
	var events []string
	ctx, cancel := context.WithCancel(t.Context())
	world, err := c10d.Init(ctx, c10d.Config{
		Store: store.NewMemory(), Size: 1, Timeout: time.Hour,
		NewBackend: func(ctx context.Context, m c10d.Membership) (c10d.Backend, error) {
			events = append(events, fmt.Sprint("open ", m.Group, " ", m.Timeout, " ", must(m.Store.Add(ctx, "key", 1))))
			backend := mocks.NewMockBackend(controller)
			backend.EXPECT().Close(nil).Do(func(error) { events = append(events, "close "+m.Group) })
			return backend, nil
		},
	})
	require.NoError(t, err)
	cancel() // it governed Init only
	assert.Equal(t, "custom", world.Backend())

	rows := must(world.Subgroup(t.Context(), "rows", []int{0}))
	must(rows.Subgroup(t.Context(), "rows", []int{0}))
	require.NoError(t, world.Close())
	assert.Equal(t, []string{
		"open world 1h0m0s 1", "open world/rows 1h0m0s 1", "open world/rows/rows 1h0m0s 1",
		"close world", "close world/rows/rows", "close world/rows",
	}, events)
	assert.ErrorIs(t, rows.Barrier(t.Context()), c10d.ErrClosed)
}

func TestSubgroupRefusesBadArguments(t *testing.T) {
	g, _ := mocked(t)
	for _, c := range []struct {
		name    string
		ranks   []int
		message string
	}{
		{"", []int{1}, "the name has 0 bytes"},
		{strings.Repeat("x", 257), []int{1}, "the name has 257 bytes"},
		{"x", []int{1, 3}, "rank 3 is outside"},
		{"x", []int{1, 0, 1}, "rank 1 is listed twice"},
		{"x", []int{0, 2}, "only members call"},
		{"x", nil, "only members call"},
	} {
		_, err := g.Subgroup(t.Context(), c.name, c.ranks)
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, c.message)
	}
}

func TestSubgroupNamesTheAbsentRankAndSparesItsParent(t *testing.T) {
	g, backend := mocked(t)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := g.Subgroup(ctx, "pair", []int{1, 2})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, 2, opError(t, err).Peer)

	backend.EXPECT().Run(anything, anything)
	require.NoError(t, g.Barrier(t.Context()))
}

func TestAbortEndsTheFormingOfASubgroup(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Close(failure)
	time.AfterFunc(10*time.Millisecond, func() { g.Abort(errBoom) })
	_, err := g.Subgroup(t.Context(), "pair", []int{1, 2})
	assert.ErrorIs(t, err, c10d.ErrAborted)
	require.NoError(t, g.Close())
}
