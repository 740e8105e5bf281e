package safetensors

import (
	"os"

	"github.com/goc10d/goc10d/internal/platform"
)

const (
	writebackBytes = 4 << 20
	maxDirtyBytes  = 64 << 20
)

// A writeback sends a file to the disk while it is being written. So the disk works
// from the start, and little is left for the final sync, which no context can interrupt.
type writeback struct {
	file             *os.File
	written, started int64
}

func (w *writeback) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	if w.written += int64(n); err == nil && w.written-w.started >= writebackBytes {
		err = platform.StartWriteback(w.file, w.started, w.written, w.written-maxDirtyBytes)
		w.started = w.written
	}
	return n, err
}
