package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/platform/flock"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	maxPollPause = 20 * time.Millisecond
	// lockSuffix names the file on which every user holds a shared lock. The
	// kernel drops a dead process's locks, which tells a crash from a live job.
	lockSuffix = ".lock"
)

// fileLog is one user's hold on a store file. It is not safe for concurrent use.
type fileLog struct {
	path     string
	file     *os.File
	presence *os.File // the lock file
	capacity int
	contents
}

func openLog(ctx context.Context, path string) (*fileLog, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return nil, err
		}
		l := &fileLog{path: path, file: file, capacity: kv.MaxStoreBytes, contents: newContents()}
		var joined bool
		err = l.exclusively(ctx, func() error {
			// The last user may have removed the file while we waited for the lock.
			if joined = l.linked(); !joined {
				return nil
			}
			return l.join()
		})
		if err == nil && joined {
			return l, nil
		}
		l.release()
		if err != nil {
			return nil, err
		}
	}
}

// retry calls try until it is done or fails, or ctx ends.
func retry(ctx context.Context, try func() (done bool, err error)) error {
	for pause := (timeouts.Backoff{Limit: maxPollPause}); ; {
		if done, err := try(); done || err != nil {
			return err
		}
		if err := pause.Sleep(ctx); err != nil {
			return err
		}
	}
}

// ifUnlocked runs f under the file's lock, unless that would mean waiting.
func (l *fileLog) ifUnlocked(exclusive bool, f func() error) (ran bool, err error) {
	if ran, err = flock.TryLock(l.file, exclusive); err != nil {
		return false, fmt.Errorf("store file %s: %w", l.path, err)
	}
	if ran {
		err = errors.Join(f(), flock.Unlock(l.file))
	}
	return ran, err
}

func (l *fileLog) exclusively(ctx context.Context, f func() error) error {
	return retry(ctx, func() (bool, error) { return l.ifUnlocked(true, f) })
}

// linked reports whether the path still leads to the open file.
func (l *fileLog) linked() bool {
	open, openErr := l.file.Stat()
	named, namedErr := os.Stat(l.path)
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

// join counts this user in, after discarding what a crashed job left.
func (l *fileLog) join() error {
	damage := l.refresh()
	ours := l.counter(lockedKey)
	if damage != nil && ours == 0 {
		return damage // this may be anybody's file, so leave it as it is
	}
	alone, err := l.showPresence()
	switch {
	case err != nil:
		return err
	case alone && ours > 0 && l.counter(openKey) > ours:
		return fmt.Errorf("store file %s is stale: a process died with it open, "+
			"and PyTorch processes may still use it; remove it or choose another path", l.path)
	case alone && ours > 0:
		if err := l.file.Truncate(0); err != nil {
			return err
		}
		l.contents = newContents()
	case damage != nil:
		return damage
	}
	return l.write(l.appendCount(l.appendCount(nil, lockedKey, 1), openKey, 1))
}

// showPresence locks the lock file and reports whether nobody else had.
func (l *fileLog) showPresence() (alone bool, err error) {
	if l.presence, err = os.OpenFile(l.path+lockSuffix, os.O_RDWR|os.O_CREATE, 0o644); err != nil {
		return false, err
	}
	if alone, err = flock.TryLock(l.presence, true); err != nil {
		return false, err
	}
	shared, err := flock.TryLock(l.presence, false)
	if err == nil && !shared {
		err = fmt.Errorf("another program has locked %s", l.presence.Name())
	}
	return alone, err
}

// leave counts this user out, and removes the files that nobody needs any more.
func (l *fileLog) leave(users int) error {
	// Whoever gets the file's lock next must see this user gone.
	defer func() { _ = l.presence.Close() }()
	if !l.linked() {
		return nil
	}
	if err := l.refresh(); err != nil {
		return err
	}
	log := l.appendCount(l.appendCount(l.appendCount(nil, closedKey, 1), openKey, -1), lockedKey, -1)
	if err := l.write(log); err != nil {
		return err
	}
	if l.counter(lockedKey) == 0 {
		if err := removeIfPresent(l.presence.Name()); err != nil {
			return err
		}
	}
	if l.counter(openKey) == 0 && users >= 0 && l.counter(closedKey) >= users {
		return removeIfPresent(l.path)
	}
	return nil
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// release closes the descriptors, and with them the locks.
func (l *fileLog) release() {
	_ = l.presence.Close()
	_ = l.file.Close()
}

// refresh reads what others have appended. The caller holds the file's lock.
func (l *fileLog) refresh() error {
	info, err := l.file.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("store file %s is not a regular file", l.path)
	case info.Size() < l.size:
		return fmt.Errorf("store file %s was truncated while in use", l.path)
	case info.Size() > 2*kv.MaxStoreBytes:
		return fmt.Errorf("%w: %s has %d bytes", ErrLimit, l.path, info.Size())
	}
	log := make([]byte, info.Size()-l.size)
	if _, err := l.file.ReadAt(log, l.size); err != nil {
		return err
	}
	if err := l.replay(log); err != nil {
		return fmt.Errorf("%s is damaged or not a store file: at byte %d, %w", l.path, l.size, err)
	}
	return nil
}

// write appends records. The caller holds the exclusive lock and has refreshed.
func (l *fileLog) write(log []byte) error {
	if _, err := l.file.Write(log); err != nil {
		return errors.Join(err, l.file.Truncate(l.size)) // leave no partial record on a full disk
	}
	return l.replay(log)
}

// put appends one of the caller's records, if there is room.
func (l *fileLog) put(key string, value []byte) error {
	record := appendRecord(nil, key, value)
	if l.size+int64(len(record)) > int64(l.capacity) {
		return kv.Full(l.capacity)
	}
	return l.write(record)
}
