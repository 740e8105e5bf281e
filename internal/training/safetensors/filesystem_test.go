package safetensors

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/platform/flock"
	"github.com/goc10d/goc10d/tensor"
)

// rememberAbsent stands for a host that has found nothing at path, and believes that for a while.
func rememberAbsent(t *testing.T, path string, d time.Duration) (until time.Time) {
	until = time.Now().Add(d)
	replace(t, &statPath, func(name string) (fs.FileInfo, error) {
		if strings.HasPrefix(name, path) && time.Now().Before(until) {
			return nil, &fs.PathError{Op: "stat", Path: name, Err: syscall.ENOENT}
		}
		return os.Stat(name)
	})
	return until
}

func TestAHostThatRemembersANameAsAbsentWaitsForIt(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	d := must(BeginFolder(t.Context(), generation.Tag{}, dir))
	write := func(ctx context.Context) (Member, error) {
		return WriteShards(ctx, dir, d.ID, 0, map[string]tensor.Tensor{"a": tensor.Of([]byte{1})}, map[string][]int{"a": {0}})
	}
	rememberAbsent(t, dir, time.Hour)
	short, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := write(short)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	until := rememberAbsent(t, dir, 200*time.Millisecond)
	member, err := write(t.Context())
	require.NoError(t, err)
	assert.True(t, time.Now().After(until))
	require.NoError(t, d.Commit([]Member{member}, nil))

	for _, absent := range []string{dir, filepath.Join(dir, manifestName), filepath.Join(dir, shard1)} {
		rememberAbsent(t, absent, 150*time.Millisecond)
		assert.Equal(t, []byte{1}, elements(t, dir))
	}
	rememberAbsent(t, dir, time.Hour)
	replace(t, &maxStale, 0)
	err = verify(t, dir)
	assert.ErrorIs(t, err, fault.ErrUnavailable)
	assert.NotErrorIs(t, err, fs.ErrNotExist)
}

func TestTheLockIsOnARegularFileThatIsOpenForWriting(t *testing.T) {
	dir := t.TempDir()
	d := must(BeginFolder(t.Context(), generation.Tag{}, dir))
	assert.True(t, must(d.lock.file.Stat()).Mode().IsRegular())
	require.NoError(t, d.lock.file.Truncate(0))
	other := must(os.Open(filepath.Join(dir, lockName)))
	defer other.Close()
	assert.False(t, must(flock.TryLock(other, true)))
	assert.ErrorIs(t, saveFolder(t, dir, 1), fault.ErrUnavailable)
	d.Discard()
	assert.Empty(t, must(os.ReadDir(dir)))
}

func TestAWriterThatLostItsLockLeavesALaterSaveWhole(t *testing.T) {
	for frozenAt, froze := 1, true; froze; frozenAt++ {
		dir := t.TempDir()
		require.NoError(t, saveFolder(t, dir, 1, 1, 1))
		commit, step := must(writeFolder(t, dir, 2)), 0
		replace(t, &BeforeStep, func() {
			if step++; step == frozenAt {
				require.NoError(t, os.Remove(filepath.Join(dir, lockName)))
				require.NoError(t, saveFolder(t, dir, 3, 3, 3, 3))
			}
		})
		err := commit()
		BeforeStep = func() {}
		if froze = step >= frozenAt; froze {
			require.Equal(t, []byte{3, 3, 3, 3}, elements(t, dir), "frozen at step %d", frozenAt)
		} else {
			require.NoError(t, err)
			require.Greater(t, frozenAt, 8)
		}
	}
}

func TestAMountedBucketIsRefusedBeforeAnyTensorIsWritten(t *testing.T) {
	for want, lack := range map[string]func(*testing.T){
		"cannot write to the start": func(t *testing.T) {
			replace(t, &probeWriteAt, func(*os.File, []byte, int64) (int, error) { return 0, syscall.EINVAL })
		},
		"cannot rename": func(t *testing.T) {
			replace(t, &probeRename, func(string, string) error { return syscall.ENOSYS })
		},
	} {
		t.Run(want, func(t *testing.T) {
			lack(t)
			replace(t, &BeforeStep, func() { t.Error("the save has begun") })
			dir := t.TempDir()
			for _, err := range []error{saveFile(t, dir+"/model", 1, nil), saveFolder(t, dir, 1)} {
				assert.ErrorIs(t, err, fault.ErrUnavailable)
				assert.ErrorContains(t, err, want)
				assert.ErrorContains(t, err, "mounted bucket")
			}
			assert.Empty(t, must(os.ReadDir(dir)))
		})
	}
}

func TestAFileThatRankZeroCannotSeeKeepsTheLastCheckpoint(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, saveFolder(t, dir, 1, 1))
	commit := must(writeFolder(t, dir, 2, 2))
	require.NoError(t, os.Remove(must(filepath.Glob(filepath.Join(dir, draftDirPrefix+"*", shard2)))[0]))
	assert.ErrorContains(t, commit(), "all ranks must see one folder")
	assert.Equal(t, []byte{1, 1}, elements(t, dir))
}
