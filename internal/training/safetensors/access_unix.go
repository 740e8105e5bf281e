//go:build unix

package safetensors

import (
	"errors"

	"golang.org/x/sys/unix"
)

// isWriteDenied asks without opening the file, which would tell those who watch it that it has been written.
func isWriteDenied(path string) bool { return errors.Is(unix.Access(path, unix.W_OK), unix.EACCES) }
