package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// A Shard is a rank's part of a tensor: the box of Tensor's shape that starts at Offset in a
// tensor of the given Shape. Without an Offset it starts at the origin. Without a Shape it is
// the whole tensor, as on each rank that holds a replica.
type Shard struct {
	Tensor        tensor.Tensor
	Shape, Offset []int
	// MayDiffer says that replicas need not be equal, as with running means. The lowest rank's is saved.
	// Replicas are still compared unless every rank that holds one sets it.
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
// Such replicas are compared bit for bit, through digests. If they differ and are not marked MayDiffer,
// the error is [c10d.ErrMismatch]. So it is if a rank has metadata under a key that rank 0 lacks.
//
// The checkpoint in dir is replaced in one step, as by [Save]. Other files there stay.
// PyTorch's HuggingFaceStorageReader loads the result.
func SaveSharded(ctx context.Context, g *c10d.Group, dir string, state map[string]Shard, metadata map[string]string) error {
	return collective(ctx, g, "saving", dir, func(c call) error {
		p, err := newPlan(c, state, metadata)
		if err != nil {
			return err
		}
		digests, err := digestsOf(ctx, p.compared)
		if err := p.compareReplicas(c, digests, err); err != nil {
			return err
		}
		return p.write(c, dir, metadata)
	})
}

// compareReplicas takes the digests of p.compared, or else this rank's failure.
func (p plan) compareReplicas(c call, digests []uint64, mine error) error {
	all, err := gather(c, digests, mine)
	if err != nil {
		return err
	}
	// A rank has at most one box of each name, so its digests are in the order of the boxes.
	for _, box := range p.boxes {
		if !box.isCompared() {
			continue
		}
		first := box.holders[0].rank
		want := all[first][0]
		for _, h := range box.holders {
			if all[h.rank][0] != want {
				return c.agree(fmt.Errorf("%w: ranks %d and %d both hold %v of tensor %q, with different values, and only one could be saved: "+
					"give a part of a larger tensor a mesh.Placement or a Shape and Offset, give each stage's tensors names of their own, "+
					"or set MayDiffer on every rank to save the lowest rank's", c10d.ErrMismatch, first, h.rank, box.Box, box.Name))
			}
			all[h.rank] = all[h.rank][1:]
		}
	}
	return c.agree(nil)
}

// A part is what one rank is to write.
type part struct {
	tensors map[string]tensor.Tensor
	offsets map[string][]int
}

func (p part) write(c call, dir string, metadata map[string]string) (err error) {
	var draft *safetensors.FolderDraft
	var id string
	if c.isRoot() {
		if draft, err = safetensors.BeginFolder(c.ctx, groupext.Of(c.g).Generation(), dir); err == nil {
			id = draft.ID
		}
	}
	var files []safetensors.Member
	if id, err = broadcast(c, id, err); err == nil {
		var own safetensors.Member
		if len(p.tensors) > 0 {
			own, err = safetensors.WriteShards(c.ctx, dir, id, c.g.Rank(), p.tensors, p.offsets)
		}
		files, err = gather(c, own, err)
	}
	return c.commit(err, func(keep bool) error {
		if keep {
			return draft.Commit(slices.DeleteFunc(files, func(f safetensors.Member) bool { return f.Name == "" }), metadata)
		} else if draft != nil {
			draft.Discard()
		}
		return nil
	})
}
