package store

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/vigil"
)

func startVigil(t *testing.T, c *Client, will string) (heard <-chan string, end func()) {
	values := make(chan string, 1)
	end, err := vigil.Keep(t.Context(), Prefixed(c, "job"), "lost", []byte(will), func(v []byte) { values <- string(v) })
	require.NoError(t, err)
	t.Cleanup(end)
	return values, end
}

func TestTheFirstWillOfAnUnendedVigilCounts(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	orderly, first, second, survivor := dial(t, s), dial(t, s), dial(t, s), dial(t, s)
	_, end := startVigil(t, orderly, "orderly")
	startVigil(t, first, "first")
	startVigil(t, second, "second")
	heard, endOwn := startVigil(t, survivor, "survivor")

	end()
	require.NoError(t, orderly.Close())
	require.NoError(t, first.Close())
	assert.Equal(t, "first", <-heard)

	require.NoError(t, second.Close())
	endOwn()
	eventually(t, func() bool { return s.requestBytes.Load() == 0 })
	assert.Equal(t, "first", get(t, survivor, "job/lost"))
}

func TestAClosingServerExecutesNoWill(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	startVigil(t, dial(t, s), "dead")
	require.NoError(t, s.Close())
	assert.Empty(t, s.table.keys())
}

func TestVigilNeedsAConnection(t *testing.T) {
	_, err := vigil.Keep(t.Context(), Prefixed(NewMemory(), "job"), "k", nil, nil)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
