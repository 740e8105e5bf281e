package procfs

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func useEmptyRoot(t *testing.T) {
	before := root
	t.Cleanup(func() { root = before })
	root = t.TempDir()
}

func TestThisProcessIsListedAndAlive(t *testing.T) {
	require.NoError(t, Check())
	assert.Contains(t, PIDs(), os.Getpid())
	assert.Contains(t, []byte("RSD"), State(os.Getpid()))
}

func TestAMissingOrForeignProcListsNobody(t *testing.T) {
	useEmptyRoot(t)
	assert.ErrorContains(t, Check(), "does not list")

	other := strconv.Itoa(os.Getpid() + 1)
	require.NoError(t, os.Mkdir(root+"/"+other, 0o700))
	require.NoError(t, os.Symlink(other, root+"/self"))
	assert.ErrorContains(t, Check(), "another PID namespace")
	assert.Empty(t, PIDs())
}

func TestStateFollowsTheWholeName(t *testing.T) {
	useEmptyRoot(t)
	require.NoError(t, os.Mkdir(root+"/7", 0o700))
	require.NoError(t, os.WriteFile(root+"/7/stat", []byte("7 (a) Z (b) T 1 7 7"), 0o600))
	assert.EqualValues(t, 'T', State(7))
	assert.EqualValues(t, Zombie, State(8))
}
