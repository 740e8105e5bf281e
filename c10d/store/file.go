package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// File is a [Store] in a file that all ranks can reach and lock. Processes may
// share it with PyTorch's FileStore.
type File struct {
	users int

	mu  sync.Mutex
	log *fileLog // nil once closed
}

// OpenFile opens the store at path, and creates the file if there is none.
//
// The file is removed when nobody has it open and at least users have closed
// it; a negative number keeps it. If all who have it open are dead, it is left
// from a crash and starts empty. The context governs this call only.
func OpenFile(ctx context.Context, path string, users int) (*File, error) {
	if path == "" {
		return nil, errors.New("the store file's path is empty")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	log, err := openLog(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("open the file store: %w", err)
	}
	return &File{users: users, log: log}, nil
}

// Close ends pending calls with [ErrClosed] and gives up the file. It may be repeated.
func (f *File) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), timeouts.File)
	defer cancel()
	f.mu.Lock()
	log := f.log
	f.log = nil
	f.mu.Unlock()
	if log == nil {
		return nil
	}
	defer log.release()
	return log.exclusively(ctx, func() error { return log.leave(f.users) })
}

// with runs use on the file's current contents, under its lock, until it reports
// that it is done. Polling is all that works across hosts.
func (f *File) with(ctx context.Context, exclusive bool, use func(*fileLog) (done bool, err error)) error {
	return retry(ctx, func() (done bool, err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.log == nil {
			return false, ErrClosed
		}
		_, err = f.log.ifUnlocked(exclusive, func() (err error) {
			if err = f.log.refresh(); err == nil {
				done, err = use(f.log)
			}
			return err
		})
		return done, err
	})
}

// apply makes an edit and returns the value that key holds afterwards.
func (f *File) apply(ctx context.Context, key string, change kv.Edit, arguments ...[]byte) (value []byte, err error) {
	if err := kv.Validate(ctx, key, arguments...); err != nil {
		return nil, err
	}
	err = f.with(ctx, true, func(l *fileLog) (bool, error) {
		held, present := l.values[kv.UserPrefix+key]
		next, write, err := change(held, present)
		if err == nil && write {
			err = l.put(kv.UserPrefix+key, next)
		}
		if err == nil {
			value = next
		}
		return true, err
	})
	return value, err
}

// Set implements [Store].
func (f *File) Set(ctx context.Context, key string, value []byte) error {
	_, err := f.apply(ctx, key, kv.Assign(value), value)
	return err
}

// Get implements [Store].
func (f *File) Get(ctx context.Context, key string) (value []byte, err error) {
	if err := kv.Validate(ctx, key); err != nil {
		return nil, err
	}
	err = f.with(ctx, false, func(l *fileLog) (present bool, _ error) {
		value, present = l.values[kv.UserPrefix+key]
		return present, nil
	})
	return bytes.Clone(value), err
}

// Add implements [Store].
func (f *File) Add(ctx context.Context, key string, delta int64) (int64, error) {
	var sum int64
	if _, err := f.apply(ctx, key, kv.Increment(key, delta, &sum)); err != nil {
		return 0, err
	}
	return sum, nil
}

// CompareAndSet implements [Store].
func (f *File) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	value, err := f.apply(ctx, key, kv.Swap(expected, desired), expected, desired)
	return bytes.Clone(value), err
}

// Wait implements [Store].
func (f *File) Wait(ctx context.Context, keys ...string) error {
	if err := kv.ValidateKeys(ctx, keys...); err != nil {
		return err
	}
	return f.with(ctx, false, func(l *fileLog) (bool, error) { return l.hasAll(keys), nil })
}

// Check implements [Store].
func (f *File) Check(ctx context.Context, keys ...string) (all bool, err error) {
	if err := kv.ValidateKeys(ctx, keys...); err != nil {
		return false, err
	}
	err = f.with(ctx, false, func(l *fileLog) (bool, error) {
		all = l.hasAll(keys)
		return true, nil
	})
	return all, err
}

// Delete implements [Store]. The file only grows, so this frees no room.
func (f *File) Delete(ctx context.Context, key string) (present bool, err error) {
	if err := kv.Validate(ctx, key); err != nil {
		return false, err
	}
	err = f.with(ctx, true, func(l *fileLog) (bool, error) {
		if _, present = l.values[kv.UserPrefix+key]; !present {
			return true, nil
		}
		return true, l.write(appendRecord(nil, deletePrefix+kv.UserPrefix+key, nil))
	})
	return present && err == nil, err
}
