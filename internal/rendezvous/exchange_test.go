package rendezvous

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/store"
)

func TestExchangeBlamesTheEndOfAChainOfWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, awaited := store.NewMemory(), []string{"of rank 1", "of rank 2"}
		for _, err := range together(len(awaited), func(rank int) error {
			ctx, e := within(t, brief), NewExchange(s, rank, 3)
			_, err := e.Get(ctx, awaited[rank])
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			return e.GiveUp(ctx)
		}) {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, "rank 2 arrived but did not finish connecting")
		}
	})
}

func TestExchangeTellsAPeerThatGaveUpFromOneThatDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewMemory()
		bereft := NewExchange(s, 1, 3)
		require.NoError(t, bereft.EarlierDeadline(t.Context()))

		told := background(func() error { return bereft.EarlierDeadline(t.Context()) })
		synctest.Wait()
		NewExchange(s, 0, 3).GiveUpOn(t.Context(), 2, "no answer")
		assert.EqualError(t, <-told, "rank 2 arrived but did not finish connecting before rank 0 gave up: "+
			`context deadline exceeded (its backend said "no answer")`)
	})
}
