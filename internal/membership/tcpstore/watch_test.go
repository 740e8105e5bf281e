package tcpstore

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

func watchLost(ctx context.Context, s *Client, lastWill string) func() ([]byte, error) {
	return Watch(ctx, s, "job/lost", []byte(lastWill))
}

func TestTheFirstLastWillThatStandsCounts(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	orderly, first, second, survivor := dial(t, s), dial(t, s), dial(t, s), dial(t, s)
	ctx, cancel := context.WithCancel(t.Context())
	revoked, dead := watchLost(ctx, orderly, "orderly"), watchLost(t.Context(), first, "first")
	waits := []func() ([]byte, error){watchLost(t.Context(), second, "second"), watchLost(t.Context(), survivor, "survivor")}

	cancel()
	_, err := revoked()
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, orderly.Close())
	require.NoError(t, first.Close())
	_, err = dead()
	require.ErrorIs(t, err, kv.ErrClosed)
	for _, wait := range waits {
		value, err := wait()
		require.NoError(t, err)
		assert.Equal(t, "first", string(value))
	}

	require.NoError(t, second.Close())
	eventually(t, func() bool { return s.requestBytes.Load() == 0 })
	assert.Equal(t, "first", get(t, survivor, "job/lost"))
}

func TestAClosingServerExecutesNoLastWill(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	wait := watchLost(t.Context(), dial(t, s), "dead")
	require.NoError(t, s.Close())
	_, err := wait()
	assert.ErrorIs(t, err, kv.ErrLost)
	assert.Empty(t, s.table.Keys())
}
