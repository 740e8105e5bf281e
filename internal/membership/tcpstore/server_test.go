package tcpstore

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

func TestDeleteAllExceptFreesWhatItDeletes(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	client := dial(t, s)
	require.NoError(t, client.Set(t.Context(), "kept/key", []byte("value")))
	require.NoError(t, client.Set(t.Context(), "other/kept/key", []byte("value")))
	require.NoError(t, client.Announce(t.Context()))
	require.NoError(t, s.table.Push("/kept/queue", []byte("value")))

	s.DeleteAllExcept("kept/")
	assert.Equal(t, []string{"/kept/key"}, s.table.Keys())
	assert.Zero(t, s.table.QueueLen("/kept/queue"))
	assert.Equal(t, kv.EntryOverhead+len("/kept/key"+"value"), s.table.Used())
}
