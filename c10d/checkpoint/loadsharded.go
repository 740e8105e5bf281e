package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// LoadSharded has every rank read its part of state from path, which may be anything that
// [Open] takes, and returns the metadata. The checkpoint may have been saved by another number
// of ranks and with other cuts. Floats are converted as by [tensor.Convert]. If another job is saving
// to path, all ranks get the same one of its saves.
//
// Together the ranks must ask for every element of every tensor, or else the error is [c10d.ErrMismatch];
// [LoadPartial] allows less. To skip a tensor, pass the zero Shard under its name on any rank. Tied
// names and learning rates are treated as by [Load].
//
// No tensor changes unless all of that holds, and all names, shapes and dtypes fit. The tensors are
// then filled in place, so after an error from a checksum, a read or the context they may be partly filled.
func LoadSharded(ctx context.Context, g *c10d.Group, path string, state map[string]Shard) (metadata map[string]string, _ error) {
	metadata, _, err := loadShards(ctx, g, path, state, false)
	return metadata, err
}

// LoadPartial is like [LoadSharded], but the checkpoint may hold more than the ranks ask for. It returns
// the names of the tensors that were left unread, wholly or in part, other than those that a zero Shard
// skips. They are sorted, and the same on all ranks.
func LoadPartial(ctx context.Context, g *c10d.Group, path string, state map[string]Shard) (metadata map[string]string, unread []string, err error) {
	return loadShards(ctx, g, path, state, true)
}

func loadShards(ctx context.Context, g *c10d.Group, path string, state map[string]Shard, mayLeave bool) (metadata map[string]string, unread []string, _ error) {
	err := loading(ctx, g, path, func(c call) error {
		stored, err := openOnAll(c, path)
		if err != nil {
			return err
		}
		defer stored.Close()
		metadata = stored.Metadata
		targets, claims, err := planReads(ctx, stored, state)
		all, err := gather(c, claims, err)
		if err != nil {
			return err
		}
		var left []leftover
		if c.isRoot() {
			left = leftoversOf(stored.Tensors, all)
		}
		if left, err = broadcast(c, left, nil); err != nil {
			return err
		}
		for _, l := range left {
			unread = append(unread, stored.Tensors[l.Tensor].Name)
		}
		if len(left) > 0 && !mayLeave {
			err = unreadError(unread, left[0].IsPart)
		}
		return fillAll(c, targets, err)
	})
	if err != nil {
		return nil, nil, err
	}
	return metadata, unread, nil
}

// A claim says that a rank reads or skips a box of a stored tensor, which it gives by its index.
type claim struct {
	Tensor int
	Box    safetensors.Box
}

func planReads(ctx context.Context, c *safetensors.Checkpoint, state map[string]Shard) (targets []target, claims []claim, _ error) {
	if err := checkStored(state, func(name string) bool { return c.Lookup(name) != nil }); err != nil {
		return nil, nil, err
	}
	isSkipped := skipper(state)
	for i, stored := range c.Tensors {
		s, isListed := state[stored.Name]
		if isSkipped(stored.Info) {
			claims = append(claims, claim{i, safetensors.Whole(stored.Shape)})
			continue
		} else if !isListed {
			continue
		}
		shape, box, err := s.place(stored.Name)
		if err == nil && !slices.Equal(shape, stored.Shape) {
			err = misfit("the checkpoint has %q as %v, which does not fit the shape %v", stored.Name, stored, shape)
		}
		if err = cmp.Or(err, stored.CheckRead(s.Tensor.DType(), box)); err != nil {
			return nil, nil, err
		}
		if claims = append(claims, claim{i, box}); box.Len() > 0 {
			targets = append(targets, target{stored.Name, s.Tensor, func(dst tensor.Tensor) error { return stored.Read(ctx, dst, box.Offset) }})
		}
	}
	return targets, claims, nil
}

// A leftover is a stored tensor that the claims do not cover.
type leftover struct {
	Tensor int
	IsPart bool
}

func leftoversOf(stored []*safetensors.Tensor, claims [][]claim) (left []leftover) {
	boxes := make([][]safetensors.Box, len(stored))
	for _, own := range claims {
		for _, c := range own {
			boxes[c.Tensor] = append(boxes[c.Tensor], c.Box)
		}
	}
	for i, t := range stored {
		if len(boxes[i]) == 0 || !slices.Contains(t.Shape, 0) && !covers(boxes[i], t.Shape, 0) {
			left = append(left, leftover{i, len(boxes[i]) > 0})
		}
	}
	return left
}

// covers reports whether boxes, which may overlap, hold every element of shape from dim on. It sweeps along dim, and reorders them.
func covers(boxes []safetensors.Box, shape []int, dim int) bool {
	if len(boxes) == 0 || dim == len(shape) {
		return len(boxes) > 0
	}
	end := func(b safetensors.Box) int { return b.Offset[dim] + b.Size[dim] }
	slices.SortFunc(boxes, func(a, b safetensors.Box) int { return cmp.Compare(a.Offset[dim], b.Offset[dim]) })
	var crossed []safetensors.Box
	for at := 0; at < shape[dim]; {
		for ; len(boxes) > 0 && boxes[0].Offset[dim] <= at; boxes = boxes[1:] {
			crossed = append(crossed, boxes[0])
		}
		crossed = slices.DeleteFunc(crossed, func(b safetensors.Box) bool { return end(b) <= at })
		if !covers(crossed, shape, dim+1) {
			return false
		}
		at = end(slices.MinFunc(crossed, func(a, b safetensors.Box) int { return cmp.Compare(end(a), end(b)) }))
	}
	return true
}

func unreadError(names []string, isFirstPart bool) error {
	which, more := "which no rank asks for", ""
	if isFirstPart {
		which = "of which the ranks ask for only a part"
	}
	if len(names) > 1 {
		more = fmt.Sprintf(", and %d more that would be left unread", len(names)-1)
	}
	return misfit("the checkpoint has a tensor %q, %s%s: if that is meant, use LoadPartial or pass the zero Shard under the name", names[0], which, more)
}
