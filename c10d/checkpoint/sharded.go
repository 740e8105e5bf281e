package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/internal/safetensors"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A Shard is a rank's part of a tensor: the box of Tensor's shape that starts at Offset in a
// tensor of the given Shape. Without an Offset it starts at the origin. Without a Shape it is
// the whole tensor, as on each rank that holds a replica.
type Shard struct {
	Tensor        tensor.Tensor
	Shape, Offset []int
	// MayDiffer says that replicas need not be equal, as with running means. The lowest rank's is saved.
	MayDiffer bool
}

// place returns the shape of the whole tensor, and the shard's box in it.
func (s Shard) place(name string) (shape []int, box safetensors.Box, _ error) {
	if err := raw.Tensor(s.Tensor).Check(); err != nil {
		return nil, box, fmt.Errorf("tensor %q: %w", name, err)
	}
	if shape, box = s.Shape, safetensors.Whole(s.Tensor.Shape()); len(shape) == 0 {
		shape = box.Size
	} else if s.Tensor.Len() == 0 && safetensors.Whole(shape).Within(shape) {
		return shape, safetensors.Whole(make([]int, len(shape))), nil // any empty tensor will do for an empty shard
	}
	if len(s.Offset) > 0 {
		box.Offset = s.Offset
	}
	if !box.Within(shape) {
		return nil, box, fmt.Errorf("%w: the shard of %q is %v, which does not lie within its Shape %v", c10d.ErrInvalid, name, box, s.Shape)
	}
	return shape, box, nil
}

// SaveSharded has every rank write its part of state into dir, which all must see, and saves
// rank 0's metadata with it. Ranks may have different names. Together their shards must
// cover each tensor without overlapping, except that a box that several hold is written by
// one of them. The tensors may be on any device and in any layout.
//
// The checkpoint in dir is replaced in one step, as by [Save]. Other files there stay.
// PyTorch's HuggingFaceStorageReader loads the result.
func SaveSharded(ctx context.Context, g *c10d.Group, dir string, state map[string]Shard, metadata map[string]string) error {
	return collective(ctx, g, "saving", dir, func() error {
		own, err := plan(ctx, g, state, metadata)
		if err != nil {
			return err
		}
		return own.write(ctx, g, dir, metadata)
	})
}

// A part is what one rank is to write.
type part struct {
	tensors map[string]tensor.Tensor
	offsets map[string][]int
}

func (p part) write(ctx context.Context, g *c10d.Group, dir string, metadata map[string]string) (err error) {
	var draft *safetensors.FolderDraft
	var id string
	if g.Rank() == 0 {
		if draft, err = safetensors.BeginFolder(ctx, dir); err == nil {
			id = draft.ID
		}
	}
	ids, err := shareValues(ctx, g, id, err)
	var files []safetensors.Member
	if err == nil {
		var own safetensors.Member
		if len(p.tensors) > 0 {
			own, err = safetensors.WriteShards(ctx, dir, ids[0], g.Rank(), p.tensors, p.offsets)
		}
		files, err = shareValues(ctx, g, own, err)
	}
	return commit(ctx, g, err, func(keep bool) error {
		if keep {
			return draft.Commit(slices.DeleteFunc(files, func(f safetensors.Member) bool { return f.Name == "" }), metadata)
		} else if draft != nil {
			draft.Discard()
		}
		return nil
	})
}

// LoadSharded has every rank read its part of state from path, which may be anything that
// [Open] takes, and returns the metadata. The checkpoint may have been saved by another number
// of ranks and with other cuts. Floats are converted as by [tensor.Convert]. Tensors that no rank asks
// for are left unread, and of names that are tied to one tensor only one need be stored.
//
// No tensor changes unless all ranks' names, shapes and dtypes fit. The tensors are
// then filled in place, so after a failed checksum or read they may be partly filled.
func LoadSharded(ctx context.Context, g *c10d.Group, path string, state map[string]Shard) (metadata map[string]string, _ error) {
	err := collective(ctx, g, "loading", path, func() error {
		c, err := safetensors.Open(path)
		var id string
		var reads []read
		if err == nil {
			defer c.Close()
			id, metadata = c.ID, c.Metadata
			reads, err = planReads(c, state)
		}
		if err := agreeOnSave(ctx, g, id, err); err != nil {
			return err
		}
		for i := 0; i < len(reads) && err == nil; i++ {
			err = reads[i].from.Read(ctx, reads[i].into, reads[i].offset)
		}
		return share(ctx, g, err)
	})
	if err != nil {
		return nil, err
	}
	return metadata, nil
}

// agreeOnSave keeps a checkpoint that only some ranks see from passing for none, after which a job starts afresh.
func agreeOnSave(ctx context.Context, g *c10d.Group, id string, failure error) error {
	isAbsent := errors.Is(failure, fs.ErrNotExist)
	others := failure
	if isAbsent {
		others = nil
	}
	ids, err := shareValues(ctx, g, id, others)
	if err != nil {
		return err
	}
	if rank := slices.IndexFunc(ids, func(id string) bool { return id != ids[0] }); rank >= 0 {
		return fmt.Errorf("%w: ranks 0 and %d find different checkpoints, or only one finds any: all must see one folder", c10d.ErrMismatch, rank)
	}
	return failure
}

type read struct {
	from   *safetensors.Tensor
	into   tensor.Tensor
	offset []int
}

func planReads(c *safetensors.Checkpoint, state map[string]Shard) (reads []read, _ error) {
	if err := checkStored(state, func(name string) bool { return c.Lookup(name) != nil }); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		s, stored := state[name], c.Lookup(name)
		if stored == nil || !tensorutil.IsSet(s.Tensor) {
			continue
		}
		shape, box, err := s.place(name)
		if err == nil && !slices.Equal(shape, stored.Shape) {
			err = misfit("the checkpoint has %q as %v, which does not fit the shape %v", name, stored, shape)
		}
		if err = cmp.Or(err, stored.CheckRead(s.Tensor.DType(), box)); err != nil {
			return nil, err
		}
		if box.Len() > 0 {
			reads = append(reads, read{stored, s.Tensor, box.Offset})
		}
	}
	return reads, nil
}
