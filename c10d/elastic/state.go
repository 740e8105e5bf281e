package elastic

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

const broadcastBufferBytes = 25 << 20

// State is what the members keep equal. A process starts with one that the job could start from.
type State struct {
	// Step is the number of updates so far, which the program counts.
	Step int64
	// Tensors returns all else that the updates change: parameters, buffers and the optimiser's state. It is
	// called at the start, and before each generation's function, when the tensors are overwritten. They have the same
	// names, dtypes and shapes on all members, and may be on any device. It may be nil.
	Tensors func() (map[string]tensor.Tensor, error)
}

// broadcast gives every member the root's state. A member's own changes only once all of the root's has arrived,
// or a root that died halfway would ruin every copy. So each needs as much host memory again, which
// staging keeps between generations: the garbage collector would free the last copy only after the next was made.
func (s *State) broadcast(ctx context.Context, g *c10d.Group, staging *tensorutil.Staging, root int, step int64) error {
	tensors, layout, err := s.list()
	if err != nil {
		return err
	}
	if err := compareLayouts(ctx, g, layout, root); err != nil {
		return err
	}

	staged, err := staging.Alike(tensors)
	if err == nil && g.Rank() == root {
		err = copyEach(staged, tensors)
	}
	if err == nil {
		err = g.BroadcastCoalesced(ctx, staged, root, broadcastBufferBytes)
	}
	if err != nil || g.Rank() == root {
		return err
	}
	if err := copyEach(tensors, staged); err != nil {
		return err
	}
	s.Step = step
	return nil
}

// compareLayouts fails on the ranks whose layout differs from the root's.
func compareLayouts(ctx context.Context, g *c10d.Group, layout []string, root int) error {
	want, err := c10d.BroadcastValue(ctx, g, layout, root)
	if err != nil {
		return err
	}
	for i := range want { // the last line of one differs from any other line
		if want[i] != layout[i] {
			return fmt.Errorf("elastic: %w: the job's state has %s, where this process has %s", c10d.ErrMismatch, want[i], layout[i])
		}
	}
	return nil
}

// list returns the tensors in the order of their names, and a line that describes each.
func (s *State) list() (tensors []tensor.Tensor, layout []string, err error) {
	var byName map[string]tensor.Tensor
	if s.Tensors != nil {
		if byName, err = s.Tensors(); err != nil {
			return nil, nil, fmt.Errorf("elastic: State.Tensors: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		t := byName[name]
		if err := raw.Tensor(t).Check(); err != nil {
			return nil, nil, invalid("tensor %q of the state: %w", name, err)
		}
		tensors, layout = append(tensors, t), append(layout, fmt.Sprintf("%q as %v%v", name, t.DType(), t.Shape()))
	}
	return tensors, append(layout, "no more tensors"), nil
}

func copyEach(dst, src []tensor.Tensor) error {
	for i := range dst {
		if err := tensor.Copy(dst[i], src[i]); err != nil {
			return fmt.Errorf("elastic: copying the state: %w", err)
		}
	}
	return nil
}
