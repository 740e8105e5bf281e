package safetensors

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/platform/flock"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const lockName = ".goc10d.lock"

// A folderLock keeps other saves out of a folder. It is on a regular file that is open for
// writing, since NFS and Lustre keep any other lock within the host. The file goes with the lock.
type folderLock struct{ file *os.File }

// lockFolder waits only in an elastic job, where a frozen rank of an earlier generation may hold the lock until it is killed.
func lockFolder(ctx context.Context, tag generation.Tag, dir string) (*folderLock, error) {
	for start := time.Now(); ctx.Err() == nil; {
		f, err := openLockFile(filepath.Join(dir, lockName))
		if err != nil {
			return nil, err
		}
		l := &folderLock{f}
		locked, err := flock.TryLock(f, true)
		isHeld := !locked && err == nil // some file systems have no locks
		if !isHeld && l.isInPlace() {
			return l, nil
		}
		_ = f.Close() // nothing was written
		switch {
		case !isHeld: // its last holder has just removed it
		case tag.Number < 2 || time.Since(start) > timeouts.FrozenWriter:
			return nil, fmt.Errorf("%w: another save to this folder is under way", fault.ErrUnavailable)
		default:
			_ = timeouts.Sleep(ctx, timeouts.Poll) // the loop looks at ctx
		}
	}
	return nil, ctx.Err()
}

func openLockFile(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	} else if err == nil {
		_ = f.Chmod(0o666) // after a crash, whoever else may write the folder needs it
	}
	return f, err
}

// isInPlace opens the path again, which makes an NFS client ask its server.
func (l *folderLock) isInPlace() bool {
	current, err := os.Open(l.file.Name())
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer current.Close()
	ours, oursErr := l.file.Stat()
	theirs, theirsErr := current.Stat()
	return oursErr == nil && theirsErr == nil && os.SameFile(ours, theirs)
}

// release leaves the file of a later save alone.
func (l *folderLock) release() {
	if l.isInPlace() {
		_ = os.Remove(l.file.Name()) // else the next save takes it over
	}
	_ = l.file.Close()
}
