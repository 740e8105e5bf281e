//go:build !unix

package flock

import (
	"errors"
	"os"
)

// TryLock needs a Unix.
func TryLock(*os.File, bool) (bool, error) { return false, errors.ErrUnsupported }

// Unlock gives up the lock, as closing the file does.
func Unlock(*os.File) error { return errors.ErrUnsupported }
