package c10d_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
)

func TestValueOverTheLimitIsRefusedUnread(t *testing.T) {
	unreadable, err := syscall.Mmap(-1, 0, 1<<30+1, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	require.NoError(t, err)
	defer func() { assert.NoError(t, syscall.Munmap(unreadable)) }()
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		err := c10d.SendValue(t.Context(), g, unreadable, 1-g.Rank(), 0)
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, "the limit is 1073741824")
		require.NoError(t, g.Barrier(t.Context()))
	})
}
