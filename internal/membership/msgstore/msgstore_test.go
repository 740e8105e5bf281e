package msgstore_test

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/msgstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withClients serves on rank 0 until the clients have left, and calls fn on each of them.
func withClients(t *testing.T, clients int, fn func(t testing.TB, s store.Store, rank int)) {
	c10dtest.Run(t, 1+clients, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 0 {
			msgstore.Serve(g, store.NewMemory())
			return
		}
		client := msgstore.NewClient(g)
		fn(t, client, g.Rank())
		client.Close(t.Context())
		require.NoError(t, g.Close())
	})
}

func TestEveryMethodAnswersAsTheStoreDoes(t *testing.T) {
	large := bytes.Repeat([]byte{7}, 1<<20)
	withClients(t, 1, func(t testing.TB, s store.Store, _ int) {
		ctx := t.Context()
		expect := func(want any) func(any, error) {
			return func(got any, err error) {
				t.Helper()
				require.NoError(t, err)
				assert.Equal(t, want, got)
			}
		}
		expect(false)(s.Check(ctx, "a"))
		require.NoError(t, s.Set(ctx, "a", large))
		expect(large)(s.Get(ctx, "a"))
		expect(int64(-3))(s.Add(ctx, "n", -3))
		expect([]byte("x"))(s.CompareAndSet(ctx, "c", nil, []byte("x")))
		expect([]byte("x"))(s.CompareAndSet(ctx, "c", []byte("y"), []byte("z")))
		require.NoError(t, s.Wait(ctx, "a", "n", "c"))
		expect(true)(s.Delete(ctx, "a"))
		expect(false)(s.Check(ctx, "n", "a"))

		_, err := s.Add(ctx, "c", 1)
		assert.ErrorContains(t, err, `"c"`)
		assert.ErrorIs(t, s.Set(ctx, strings.Repeat("k", 1<<14), nil), store.ErrLimit)
		expect(true)(s.Check(ctx, "n"))
	})
}

func TestAWaitingCallHoldsUpNoOther(t *testing.T) {
	const clients, each = 3, 8
	withClients(t, clients, func(t testing.TB, s store.Store, _ int) {
		var calls errgroup.Group
		for range each {
			calls.Go(func() error {
				n, err := s.Add(t.Context(), "count", 1)
				if err == nil {
					err = s.Set(t.Context(), strconv.FormatInt(n, 10), nil)
				}
				if err == nil {
					err = s.Wait(t.Context(), strconv.Itoa(clients*each))
				}
				return err
			})
		}
		require.NoError(t, calls.Wait())
	})
}

func TestADeadlineLeavesTheStoreUsable(t *testing.T) {
	withClients(t, 1, func(t testing.TB, s store.Store, _ int) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := s.Get(ctx, "late")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		require.NoError(t, s.Set(t.Context(), "late", []byte("now")))
		value, err := s.Get(t.Context(), "late")
		require.NoError(t, err)
		assert.Equal(t, "now", string(value))
	})
}

func TestAClientThatLeavesAWaitBehindCostsTheOthersNothing(t *testing.T) {
	left := make(chan struct{})
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 0 {
			msgstore.Serve(g, store.NewMemory())
			return
		}
		s := msgstore.NewClient(g)
		if g.Rank() == 1 {
			defer close(left)
			waiting := make(chan error)
			go func() { waiting <- s.Wait(t.Context(), "late") }()
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, s.Wait(ctx, "late"), context.DeadlineExceeded)
			s.Close(t.Context())
			require.NoError(t, g.Close())
			require.ErrorIs(t, <-waiting, store.ErrClosed)
			return
		}
		<-left
		require.NoError(t, s.Set(t.Context(), "late", nil))
		// A reply to rank 1 would have failed by the end of this wait.
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.Wait(ctx, "never"), context.DeadlineExceeded)
		require.NoError(t, s.Wait(t.Context(), "late"))
		s.Close(t.Context())
		require.NoError(t, g.Close())
	})
}

func TestClientsLoseTheStoreWithRankZero(t *testing.T) {
	closed := make(chan struct{}) // Close would report a request that came before it
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 0 {
			defer close(closed)
			require.NoError(t, g.Close())
			return
		}
		<-closed
		require.ErrorIs(t, msgstore.NewClient(g).Wait(t.Context(), "never"), store.ErrLost)
	})
}
