// Package checkpoint saves and loads named tensors as safetensors files, which PyTorch and most other
// frameworks read.
//
// [Save] and [Load] are collective. Only rank 0 of the group touches the file, so the ranks need no
// shared file system. If any rank fails, all get the same error, and the group stays usable.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// ErrFormat reports a file that is cut off, malformed or not in the safetensors format.
var ErrFormat = errors.New("not a valid safetensors file")

const broadcastBufferBytes = 25 << 20

// Save writes rank 0's tensors and metadata to path, and ignores those of the other ranks. The
// tensors may be on any device and in any layout.
//
// The file is replaced in one step, once the new one is on disk: after a failure or a crash, path
// holds either what it held before or the whole new checkpoint.
func Save(ctx context.Context, g *c10d.Group, path string, tensors map[string]tensor.Tensor, metadata map[string]string) error {
	err := checkCall(ctx, g)
	if err == nil {
		if g.Rank() == 0 {
			err = write(ctx, path, tensors, metadata)
		}
		err = share(ctx, g, err)
	}
	if err != nil {
		return fmt.Errorf("checkpoint: saving %s: %w", path, err)
	}
	return nil
}

// Load fills every rank's tensors from the file at rank 0's path, and returns its metadata.
//
// The file must hold exactly these names, dtypes and shapes, or else the error is
// [c10d.ErrMismatch]. To skip one of its entries, pass the zero Tensor under that name. A missing
// file matches [io/fs.ErrNotExist] on every rank, and a bad one [ErrFormat].
//
// No tensor changes until all have arrived, so each rank needs as much host memory again.
func Load(ctx context.Context, g *c10d.Group, path string, tensors map[string]tensor.Tensor) (metadata map[string]string, err error) {
	if err = checkCall(ctx, g); err == nil {
		metadata, err = load(ctx, g, path, tensors)
	}
	if err != nil {
		return nil, fmt.Errorf("checkpoint: loading %s: %w", path, err)
	}
	return metadata, nil
}

func checkCall(ctx context.Context, g *c10d.Group) error {
	if ctx == nil || g == nil {
		return fmt.Errorf("%w: the context or the group is nil", c10d.ErrInvalid)
	}
	return nil
}

func load(ctx context.Context, g *c10d.Group, path string, tensors map[string]tensor.Tensor) (map[string]string, error) {
	r := &reader{}
	var err error
	if g.Rank() == 0 {
		err = r.open(path)
		defer r.close()
	}
	if err := share(ctx, g, err); err != nil {
		return nil, err
	}
	h, err := c10d.BroadcastValue(ctx, g, r.header, 0)
	if err != nil {
		return nil, err
	}

	staged, err := stage(h, tensors)
	if err == nil && g.Rank() == 0 {
		err = r.read(ctx, staged)
	}
	if err := share(ctx, g, err); err != nil {
		return nil, err
	}
	if err := g.BroadcastCoalesced(ctx, slices.DeleteFunc(slices.Clone(staged), isUnset), 0, broadcastBufferBytes); err != nil {
		return nil, err
	}

	for i, e := range h.Entries {
		if err == nil && !isUnset(staged[i]) {
			err = tensor.Copy(tensors[e.Name], staged[i])
		}
	}
	return h.Metadata, share(ctx, g, err)
}

// stage compares tensors with the file, and returns host memory for each entry that is not skipped.
func stage(h header, tensors map[string]tensor.Tensor) ([]tensor.Tensor, error) {
	inFile := map[string]bool{}
	for _, e := range h.Entries {
		inFile[e.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		if !inFile[name] && !isUnset(tensors[name]) {
			return nil, fmt.Errorf("%w: the file has no tensor %q", c10d.ErrMismatch, name)
		}
	}
	staged := make([]tensor.Tensor, len(h.Entries))
	for i, e := range h.Entries {
		t, listed := tensors[e.Name]
		err := raw.Tensor(t).Check()
		switch {
		case !listed:
			return nil, fmt.Errorf("%w: the file has a tensor %q, which was not asked for", c10d.ErrMismatch, e.Name)
		case isUnset(t):
			continue
		case err != nil:
			return nil, fmt.Errorf("tensor %q: %w", e.Name, err)
		case dtypeNames[t.DType()] != e.DType || !slices.Equal(t.Shape(), e.Shape):
			return nil, fmt.Errorf("%w: the file has %q as %s%v, which does not fit %v", c10d.ErrMismatch, e.Name, e.DType, e.Shape, t)
		}
		if staged[i], err = tensor.New(tensor.CPU, t.DType(), t.Len()); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", e.Name, err)
		}
	}
	return staged, nil
}

func isUnset(t tensor.Tensor) bool { return t.DType() == 0 }
