//go:build unix

package store

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

// crash drops f's descriptors and writes nothing, as the death of its process would.
func crash(f *File) {
	f.log.release()
	f.log = nil
}

func appendBytes(t *testing.T, path string, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	require.NoError(t, err)
	_, err = file.Write(data)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func assertNothingLeft(t *testing.T, path string) {
	t.Helper()
	left, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestFileLastsUntilAllUsersHaveClosedIt(t *testing.T) {
	path := tempPath(t)
	first := openFile(t, path, 2)
	set(t, first, "k", "v")
	require.NoError(t, first.Close())

	second := openFile(t, path, 2)
	assert.Equal(t, "v", get(t, second, "k"))
	require.NoError(t, second.Close())
	assertNothingLeft(t, path)
}

func TestFileWithNegativeUsersIsKept(t *testing.T) {
	path := tempPath(t)
	require.NoError(t, openFile(t, path, -1).Close())
	assert.FileExists(t, path)
}

func TestFileOfACrashedJobStartsEmpty(t *testing.T) {
	for name, end := range map[string]func(t *testing.T, path string, b *File){
		"all died":        func(_ *testing.T, _ string, b *File) { crash(b) },
		"the rest closed": func(t *testing.T, _ string, b *File) { require.NoError(t, b.Close()) },
		"died in a write": func(t *testing.T, path string, b *File) {
			crash(b)
			appendBytes(t, path, appendRecord(nil, "/torn", []byte("value"))[:11])
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			a, b := openFile(t, path, 2), openFile(t, path, 2)
			set(t, a, "old", "v")
			crash(a)
			end(t, path, b)

			a = openFile(t, path, 2)
			set(t, a, "new", "v")
			b = openFile(t, path, 2)
			assert.False(t, has(t, b, "old"))
			assert.True(t, has(t, b, "new"))
			require.NoError(t, a.Close())
			require.NoError(t, b.Close())
			assertNothingLeft(t, path)
		})
	}
}

func TestStaleFileThatPyTorchMayHoldIsRefused(t *testing.T) {
	path := tempPath(t)
	appendBytes(t, path, appendRecord(nil, openKey, []byte("1")))
	crash(openFile(t, path, 2))
	_, err := OpenFile(t.Context(), path, 2)
	assert.ErrorContains(t, err, path+" is stale")
}

func TestAValueOfPyTorchMayExceedOurLimit(t *testing.T) {
	path := tempPath(t)
	appendBytes(t, path, appendRecord(nil, "/large", make([]byte, kv.MaxValueBytes+1)))
	assert.Len(t, get(t, openFile(t, path, 1), "large"), kv.MaxValueBytes+1)
}

func TestAnotherKindOfFileIsRefusedAndUntouched(t *testing.T) {
	for _, content := range []string{"x", "epochs: 10\nrate: 0.1\n", string(make([]byte, 64))} {
		path := tempPath(t)
		appendBytes(t, path, []byte(content))
		_, err := OpenFile(t.Context(), path, 1)
		require.ErrorContains(t, err, "not a store file")
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, content, string(after))
		assert.NoFileExists(t, path+lockSuffix)
	}
}

func TestOpenFileNamesAMissingDirectory(t *testing.T) {
	path := filepath.Join(tempPath(t), "store")
	_, err := OpenFile(t.Context(), path, 1)
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, path)
}

func TestCloseSucceedsAfterTheDirectoryIsRemoved(t *testing.T) {
	path := tempPath(t)
	f := openFile(t, path, 1)
	require.NoError(t, os.RemoveAll(filepath.Dir(path)))
	require.NoError(t, f.Close())
	assert.NoDirExists(t, filepath.Dir(path))
}

func TestWaitingForTheFileLockEndsWithTheContext(t *testing.T) {
	path := tempPath(t)
	f, stopped := openFile(t, path, 2), openFile(t, path, 2)
	require.NoError(t, stopped.log.exclusively(t.Context(), func() error {
		assert.ErrorIs(t, f.Set(asynctest.Within(t, brief), "k", nil), context.DeadlineExceeded)
		_, err := OpenFile(asynctest.Within(t, brief), path, 2)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		return nil
	}))
}

func TestOpeningRacesSafelyWithRemoval(t *testing.T) {
	path := tempPath(t)
	g, ctx := errgroup.WithContext(asynctest.Within(t, testTimeout))
	for range 4 {
		g.Go(func() error {
			for range 50 {
				f, err := OpenFile(ctx, path, 0)
				if err != nil {
					return err
				}
				assert.True(t, f.log.linked())
				if err := f.Close(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, g.Wait())
	assertNothingLeft(t, path)
}
