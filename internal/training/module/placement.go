package module

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// GroupOf returns the group among which a tensor is divided, or nil if this rank has all of it.
func GroupOf(p mesh.Placement) *c10d.Group {
	if p.Group == nil || p.Group.Size() == 1 {
		return nil
	}
	return p.Group
}

// CheckDim makes sure that p can describe a tensor with so many dimensions.
func CheckDim(p mesh.Placement, dims int) error {
	switch {
	case p == mesh.Placement{}:
		return nil
	case p.Group == nil:
		return errors.New("its Placement has no Group")
	case p.Dim < 0 || p.Dim >= dims:
		return fmt.Errorf("its Placement has Dim %d, but it has %d dimensions", p.Dim, dims)
	case p.Length < 0:
		return fmt.Errorf("its Placement has the negative Length %d", p.Length)
	}
	return nil
}

// CheckPlacement makes sure that a tensor of this shape is the part that p describes.
func CheckPlacement(p mesh.Placement, shape []int) error {
	if err := CheckDim(p, len(shape)); err != nil || p.Group == nil {
		return err
	}
	if _, size := mesh.Chunk(p.Length, p.Group.Size(), p.Group.Rank()); size != shape[p.Dim] {
		return fmt.Errorf("it has %d indices along dimension %d, but mesh.Chunk gives part %d of %d of its Placement %d of the %d",
			shape[p.Dim], p.Dim, p.Group.Rank(), p.Group.Size(), size, p.Length)
	}
	return nil
}

// Locate returns the shape of the whole tensor, and the offset in it of a part of the given shape.
func Locate(p mesh.Placement, part []int) (shape, offset []int) {
	shape, offset = slices.Clone(part), make([]int, len(part))
	if p.Group != nil && CheckDim(p, len(part)) == nil {
		shape[p.Dim] = p.Length
		offset[p.Dim], _ = mesh.Chunk(p.Length, p.Group.Size(), p.Group.Rank())
	}
	return shape, offset
}

// DescribeShape gives the same text on the ranks of all the parts of a tensor.
func DescribeShape(p mesh.Placement, part []int) string {
	if GroupOf(p) == nil {
		return fmt.Sprint(part)
	}
	shape, _ := Locate(p, part)
	return fmt.Sprintf("%v, placed in %d parts along dimension %d", shape, p.Group.Size(), p.Dim)
}

// DescribeGroup says which of several groups divides a tensor.
func DescribeGroup(groups []*c10d.Group, p mesh.Placement) string {
	if GroupOf(p) == nil || len(groups) == 1 {
		return ""
	}
	return fmt.Sprint(" by group ", slices.Index(groups, p.Group))
}

// AddGroup appends the group that divides a tensor, if there is one and it is new.
func AddGroup(groups []*c10d.Group, p mesh.Placement) []*c10d.Group {
	if g := GroupOf(p); g != nil && !slices.Contains(groups, g) {
		return append(groups, g)
	}
	return groups
}

// Groups returns the groups that divide the parameters, in the order of their first use.
func (m Module) Groups() (groups []*c10d.Group) {
	for _, p := range m.Params {
		groups = AddGroup(groups, p.Placement)
	}
	return groups
}

// CheckPlacements checks each parameter that has a value, and makes sure that tied ones are divided alike.
func (m Module) CheckPlacements(check func(mesh.Placement, []int) error) error {
	sameValue, sameGrad := tensorutil.Originals(m.Values()), tensorutil.Originals(m.Grads())
	for i, p := range m.Params {
		if !tensorutil.IsSet(p.Value) {
			continue
		}
		if err := check(p.Placement, p.Value.Shape()); err != nil {
			return fmt.Errorf("%s: %w", m.Label(i), err)
		}
		for _, first := range []int{sameValue[i], sameGrad[i]} {
			if GroupOf(m.placement(first)) != GroupOf(p.Placement) {
				return fmt.Errorf("%s and %s are tied, so their Placements need one Group", m.Label(first), m.Label(i))
			}
		}
	}
	return nil
}

// Wholes returns the values of the parameters that no group divides.
func (m Module) Wholes() (ts []tensor.Tensor) {
	for _, p := range m.Params {
		if GroupOf(p.Placement) == nil {
			ts = append(ts, p.Value)
		}
	}
	return ts
}

// HeldBy returns those of Values whose holders are g.
func (m Module) HeldBy(h Holders, g *c10d.Group) (ts []tensor.Tensor) {
	for i, value := range m.Values() {
		if h.Of(m.placement(i)) == g {
			ts = append(ts, value)
		}
	}
	return ts
}

// Intersection returns the ranks of a that are in b too. A nil b holds only this rank.
func Intersection(a, b *c10d.Group) (ranks []int) {
	if b == nil {
		return []int{a.Rank()}
	}
	inB := make(map[int]bool, b.Size())
	for rank := range b.Size() {
		inB[b.WorldRank(rank)] = true
	}
	for rank := range a.Size() {
		if inB[a.WorldRank(rank)] {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// Outside returns those of the groups that do not lie within g, so that a collective on g misses some of their ranks.
func Outside(groups []*c10d.Group, g *c10d.Group) []*c10d.Group {
	return slices.DeleteFunc(slices.Clone(groups), func(other *c10d.Group) bool { return len(Intersection(other, g)) == other.Size() })
}

// Holders divides the ranks of a parent group by the parts that they hold. The zero value has no parent.
type Holders struct {
	// Groups has the parent first, and then those that were split from it, in one order on all ranks.
	Groups  []*c10d.Group
	byGroup map[*c10d.Group]*c10d.Group
}

// SplitHolders is collective over parent, which may be nil. The groups are those that divide parameters.
func SplitHolders(ctx context.Context, parent *c10d.Group, groups []*c10d.Group) (Holders, error) {
	if parent == nil {
		return Holders{}, nil
	}
	h := Holders{[]*c10d.Group{parent}, map[*c10d.Group]*c10d.Group{nil: parent}}
	for _, g := range groups {
		parts, err := agree.Ints(ctx, parent, g.Rank(), nil)
		if err != nil {
			return h, err
		}
		if h.byGroup[g] = parent; slices.Min(parts) != slices.Max(parts) {
			if h.byGroup[g], err = parent.Split(ctx, g.Rank(), 0); err != nil {
				return h, err
			}
			h.Groups = append(h.Groups, h.byGroup[g])
		}
	}
	return h, nil
}

// Of returns the ranks of the parent that hold the same part of a tensor as this one.
func (h Holders) Of(p mesh.Placement) *c10d.Group { return h.byGroup[GroupOf(p)] }

// Close closes the groups that were split from the parent.
func (h Holders) Close() (err error) {
	for _, g := range h.Groups[min(1, len(h.Groups)):] {
		err = errors.Join(err, g.Close())
	}
	return err
}
