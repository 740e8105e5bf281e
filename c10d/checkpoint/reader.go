package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// An Entry describes a tensor of a checkpoint.
type Entry struct {
	Name  string
	DType tensor.DType // 0 for one that package tensor lacks, such as an 8-bit float
	Shape []int        // the whole tensor's
}

// A Reader reads parts of a checkpoint, from any number of goroutines. It keeps the
// files open, so a later save to the same path does not change what it reads.
type Reader struct {
	path       string
	checkpoint *safetensors.Checkpoint
}

// Open opens a safetensors file, a Hugging Face model.safetensors.index.json, or a folder
// that Hugging Face, PyTorch's HuggingFaceStorageWriter or [SaveSharded] has written.
//
// Of a folder with several models, such as a second copy in another precision, it reads
// the one that Hugging Face's loaders read by default. To read another, name its file or index.
//
// The error matches [io/fs.ErrNotExist] only if nothing is saved at path. It matches [ErrFormat] if a file is
// malformed, missing or stale, if shards overlap or leave a gap, if a link leads nowhere, and if a
// folder has weights only in another format or in a sub-folder.
func Open(path string) (*Reader, error) {
	c, err := safetensors.Open(path)
	if err != nil {
		return nil, fmt.Errorf("checkpoint: opening %s: %w", path, err)
	}
	return &Reader{path, c}, nil
}

// Entries lists the tensors, sorted by name.
func (r *Reader) Entries() []Entry {
	entries := make([]Entry, len(r.checkpoint.Tensors))
	for i, t := range r.checkpoint.Tensors {
		entries[i] = Entry{t.Name, t.DType, slices.Clone(t.Shape)}
	}
	return entries
}

// Metadata returns the text that was saved with the tensors.
func (r *Reader) Metadata() map[string]string { return maps.Clone(r.checkpoint.Metadata) }

// Read fills dst with the box of dst's shape that starts at offset in the named tensor. The
// offset has an index for each dimension, or none for the origin. Floats are converted as by
// [tensor.Convert], and dst may be on any device and in any layout.
//
// Read touches little more than the bytes of the box, and verifies them if the checkpoint
// has checksums. If they fail, dst may be partly filled.
func (r *Reader) Read(name string, dst tensor.Tensor, offset ...int) error {
	t := r.checkpoint.Lookup(name)
	if len(offset) == 0 {
		offset = make([]int, len(dst.Shape()))
	}
	var err error
	if t == nil {
		err = noSuchTensor(name)
	} else {
		err = t.Read(context.Background(), dst, offset)
	}
	if err != nil {
		return fmt.Errorf("checkpoint: reading %s: %w", r.path, err)
	}
	return nil
}

// Close closes the files. It may be repeated.
func (r *Reader) Close() error {
	_ = r.checkpoint.Close() // they were only read, so nothing can be lost
	return nil
}

// misfit reports a checkpoint that differs from what was asked for, although the ranks may well agree.
func misfit(format string, args ...any) error { return fault.Newf(c10d.ErrMismatch, format, args...) }

func noSuchTensor(name string) error { return misfit("the file has no tensor %q", name) }
