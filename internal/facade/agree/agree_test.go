//go:build cgo

package agree_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/tensor"
)

func TestAllGetTheLowestRanksErrorWithItsKinds(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, agree.Error(t.Context(), g, nil))
		long := fmt.Errorf("%w, %w%s", fs.ErrNotExist, c10d.ErrInvalid, strings.Repeat("𝄞", 1<<17))
		err := agree.Error(t.Context(), g, []error{nil, long, fs.ErrPermission}[g.Rank()])
		assert.ErrorContains(t, err, "rank 1: file does not exist")
		assert.Equal(t, []bool{true, true, false}, []bool{errors.Is(err, fs.ErrNotExist), errors.Is(err, c10d.ErrInvalid), errors.Is(err, fs.ErrPermission)})
		assert.NoError(t, g.Err())
	})
}

func TestAnEndedContextIsAnErrorThatLeavesTheGroupUsable(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, g.Barrier(t.Context()))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if g.Rank() == 1 {
			cancel()
		}
		assert.ErrorIs(t, agree.Error(ctx, g, nil), context.Canceled)
		assert.NoError(t, g.Err())
	})
}

func TestSameQuotesTheEarliestDifference(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		for _, c := range []struct {
			want  string
			lines [3][]string
		}{
			{"rank 0 has a, where rank 2 has x", [3][]string{{"a", "b"}, {"a", "x"}, {"x", "b"}}},
			{"rank 0 has ab, where rank 1 has a", [3][]string{{"ab", ""}, {"a", "b"}, {"ab", ""}}},
			{"rank 0 has nothing more, where rank 1 has b", [3][]string{{"a"}, {"a", "b"}, {"a"}}},
		} {
			assert.EqualError(t, agree.Same(t.Context(), g, c.lines[g.Rank()], nil), "ranks disagree: "+c.want)
		}
		assert.NoError(t, agree.Same(t.Context(), g, []string{"a"}, nil))
	})
}

func TestAProgramsOwnAllGatherIsAMismatch(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 1 {
			_ = g.AllGather(t.Context(), tensor.Of(make([]int, 4)), tensor.Of([]int{1, 2})) // it may end before the abort
			return
		}
		assert.ErrorIs(t, agree.Error(t.Context(), g, nil), c10d.ErrMismatch)
		assert.Error(t, g.Err())
	})
}

func TestTheFailureOfAnotherGroupBreaksThisOne(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		assert.ErrorContains(t, agree.Error(t.Context(), g, []error{nil, c10d.ErrPeerLost}[g.Rank()]), "peer lost")
		assert.Error(t, g.Err())
	})
}
