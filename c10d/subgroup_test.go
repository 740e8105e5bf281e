//go:build cgo && linux

package c10d_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
)

func TestARowAndAColumnHaveDifferentNames(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		row, column := must(g.Split(t.Context(), g.Rank()/2, 0)), must(g.Split(t.Context(), g.Rank()%2, 0))
		assert.Equal(t, fmt.Sprint("world/split 1 color ", g.Rank()/2), row.Name())
		assert.Equal(t, fmt.Sprint("world/split 2 color ", g.Rank()%2), column.Name())
	})
}

func TestASubgroupKeepsTheLocalRank(t *testing.T) {
	t.Setenv("LOCAL_RANK", "7") // the process's, which says nothing of ranks that are goroutines
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		assert.Equal(t, g.Rank(), g.LocalRank())
		assert.Equal(t, g.Rank(), must(g.Split(t.Context(), g.Rank()%2, -g.Rank())).LocalRank())
	})
}

func TestALateMemberGetsTheOthersOutcome(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if g.Rank() == 0 {
			ctx = t.Context()
			require.NoError(t, g.Barrier(ctx))
		}
		_, err := g.Subgroup(ctx, "all", []int{0, 1, 2})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 0, opError(t, err).Peer)
		assert.ErrorContains(t, err, "never arrived")
		if g.Rank() != 0 {
			require.NoError(t, g.Barrier(t.Context()))
		}

		require.NoError(t, g.Barrier(t.Context()))
		assert.NoError(t, must(g.Subgroup(t.Context(), "all", []int{0, 1, 2})).Barrier(t.Context()))
	})
}

func TestGroupsNestToAnyDepth(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for range 300 {
			g = must(g.Split(t.Context(), 0, 0))
		}
		assert.NoError(t, g.Barrier(t.Context()))
	})
}
