package checkpoint

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A reader holds the file open, so that a Save by another job cannot mix two checkpoints.
type reader struct {
	file      *os.File
	header    header
	dataStart int64
}

func (r *reader) open(path string) error {
	info, err := os.Stat(path) // first, as opening a pipe would block
	if err != nil {
		return err
	}
	if err := checkRegular(info); err != nil {
		return err
	}
	if r.file, err = os.Open(path); err != nil {
		return err
	}
	if info, err = r.file.Stat(); err != nil {
		return err
	}
	r.header, r.dataStart, err = readHeader(r.file, info.Size())
	return err
}

func checkRegular(info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%w: it is not a regular file", c10d.ErrInvalid)
	}
	return nil
}

// read fills the tensors that stage made.
func (r *reader) read(ctx context.Context, staged []tensor.Tensor) error {
	for i, e := range r.header.Entries {
		if isUnset(staged[i]) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		data, err := tensorutil.HostBytes(staged[i])
		if err != nil {
			return err
		}
		if _, err := r.file.ReadAt(data, r.dataStart+e.Offsets[0]); err != nil {
			return fmt.Errorf("reading %q: %w", e.Name, err)
		}
		if staged[i].DType() == tensor.Bool && len(data) > 0 && slices.Max(data) > 1 {
			return fmt.Errorf("%w: %q holds a bool that is neither 0 nor 1", ErrFormat, e.Name)
		}
	}
	return nil
}

func (r *reader) close() {
	if r.file != nil {
		_ = r.file.Close() // it was only read
	}
}
