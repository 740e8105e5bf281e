// Package mesh arranges the ranks of a group along named dimensions, as PyTorch's DeviceMesh does,
// so that each kind of parallelism gets a group of its own:
//
//	m, err := mesh.New(ctx, g, mesh.Dim{Name: "pp", Size: 2}, mesh.Dim{Name: "dp", Size: -1})
//	stages, err := m.Group(ctx, "pp")
//	shards, err := m.Group(ctx, "dp")
//
// Ranks fill the mesh in row-major order. Launchers number the ranks of a host in a row, so
// the dimension with the most traffic belongs last.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
)

// A Dim is one dimension of a mesh. One Size may be -1, for whatever the others leave.
type Dim struct {
	Name string
	Size int
}

// These keep the name of every group within the limit of [c10d.Group.Subgroup].
const maxDims, maxNameBytes = 8, 20

// A Mesh is one rank's view of the arrangement. Its methods may be called from any goroutine, and run one at a time.
type Mesh struct {
	parent *c10d.Group
	dims   []Dim

	mu     sync.Mutex
	groups map[string]*c10d.Group // by name; nil once closed
}

// New is a collective that arranges all the ranks of g. If the dimensions do not fit, or differ
// between ranks, every rank gets an error and g stays usable.
func New(ctx context.Context, g *c10d.Group, dims ...Dim) (*Mesh, error) {
	if g == nil {
		return nil, invalid("the group is nil")
	}
	dims, err := resolve(slices.Clone(dims), g.Size())
	var lines []string
	for _, d := range dims {
		lines = append(lines, fmt.Sprintf("dimension %q of size %d", d.Name, d.Size))
	}
	if err := agree.Same(ctx, g, append(lines, "no more dimensions"), err); err != nil {
		return nil, fmt.Errorf("mesh: %w", err)
	}
	return &Mesh{parent: g, dims: dims, groups: map[string]*c10d.Group{}}, nil
}

func resolve(dims []Dim, ranks int) ([]Dim, error) {
	if len(dims) == 0 || len(dims) > maxDims {
		return nil, fmt.Errorf("a mesh has 1 to %d dimensions, not %d", maxDims, len(dims))
	}
	free, left := -1, ranks
	for i, d := range dims {
		switch {
		case d.Name == "" || len(d.Name) > maxNameBytes:
			return nil, fmt.Errorf("dimension %d has the name %.40q, and needs one of 1 to %d bytes", i, d.Name, maxNameBytes)
		case slices.ContainsFunc(dims[:i], func(other Dim) bool { return other.Name == d.Name }):
			return nil, fmt.Errorf("two dimensions have the name %q", d.Name)
		case d.Size == -1 && free >= 0:
			return nil, fmt.Errorf("dimensions %q and %q both have the size -1, which only one may", dims[free].Name, d.Name)
		case d.Size == -1:
			free = i
		case d.Size < 1:
			return nil, fmt.Errorf("dimension %q has the size %d, and needs 1 or more, or -1", d.Name, d.Size)
		case left%d.Size != 0:
			return nil, fmt.Errorf("dimension %q of size %d does not divide the %d of %d ranks that those before it leave", d.Name, d.Size, left, ranks)
		default:
			left /= d.Size
		}
	}
	if free >= 0 {
		dims[free].Size = left
	} else if left > 1 {
		return nil, fmt.Errorf("the dimensions %v hold %d of the %d ranks: give one the size -1", dims, ranks/left, ranks)
	}
	return dims, nil
}

// Dims returns the dimensions, with a size of -1 worked out.
func (m *Mesh) Dims() []Dim { return slices.Clone(m.dims) }

// Coordinate returns this rank's index along each dimension.
func (m *Mesh) Coordinate() []int {
	coordinate, rest := make([]int, len(m.dims)), m.parent.Rank()
	for i, d := range slices.Backward(m.dims) {
		coordinate[i], rest = rest%d.Size, rest/d.Size
	}
	return coordinate
}

// Group returns the group of the ranks that differ from this one only along the named dimensions,
// which must come in the mesh's order. It numbers them row-major. The first call for a set of names
// is collective among those ranks, so all make such calls in one order. Later ones return the same
// group, which [Mesh.Close] closes.
func (m *Mesh) Group(ctx context.Context, names ...string) (*c10d.Group, error) {
	chosen, err := m.choose(names)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.groups == nil {
		return nil, fmt.Errorf("mesh: %w", c10d.ErrClosed)
	}
	// The name tells this group from the overlapping ones of a mesh of another shape.
	shape, ranks, coordinate := make([]string, len(m.dims)), []int{0}, m.Coordinate()
	for i, d := range m.dims {
		shape[i] = fmt.Sprint(d.Size)
		indices := []int{coordinate[i]}
		if chosen[i] {
			shape[i], indices = fmt.Sprintf("%s:%d", d.Name, d.Size), upTo(d.Size)
		}
		ranks = extend(ranks, d.Size, indices)
	}
	name := "mesh " + strings.Join(shape, " x ")
	if m.groups[name] == nil {
		g, err := m.parent.Subgroup(ctx, name, ranks)
		if err != nil {
			return nil, fmt.Errorf("mesh: forming the group of %q: %w", names, err)
		}
		m.groups[name] = g
	}
	return m.groups[name], nil
}

func (m *Mesh) choose(names []string) (chosen []bool, _ error) {
	if len(names) == 0 {
		return nil, invalid("name one or more of the dimensions %v", m.dims)
	}
	chosen, last := make([]bool, len(m.dims)), -1
	for _, name := range names {
		i := slices.IndexFunc(m.dims, func(d Dim) bool { return d.Name == name })
		if i < 0 {
			return nil, invalid("no dimension %.40q among %v", name, m.dims)
		} else if i <= last {
			return nil, invalid("dimension %q is repeated or out of order: the mesh has %v", name, m.dims)
		}
		chosen[i], last = true, i
	}
	return chosen, nil
}

func upTo(n int) []int {
	indices := make([]int, n)
	for i := range indices {
		indices[i] = i
	}
	return indices
}

// extend adds a dimension to row-major positions, of which it keeps the given indices.
func extend(positions []int, size int, indices []int) (extended []int) {
	for _, position := range positions {
		for _, index := range indices {
			extended = append(extended, position*size+index)
		}
	}
	return extended
}

// Close closes the groups that the mesh has formed, and leaves its parent open. It may be repeated.
func (m *Mesh) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Closing may wait for the other members, so all ranks keep one order.
	for _, name := range slices.Sorted(maps.Keys(m.groups)) {
		err = errors.Join(err, m.groups[name].Close())
	}
	m.groups = nil
	return err
}

// Chunk returns the part of length indices that is number index of parts, by the rule of PyTorch's Shard:
// all have the rounded-up size until nothing is left, so 5 in 4 parts is 2, 2, 1 and 0. An empty part
// has the offset length, as has one that does not exist.
func Chunk(length, parts, index int) (offset, size int) {
	if length <= 0 || index < 0 || index >= parts {
		return max(length, 0), 0
	}
	each := (length-1)/parts + 1
	if index > (length-1)/each {
		return length, 0
	}
	return index * each, min(each, length-index*each)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("mesh: %w: %s", c10d.ErrInvalid, fmt.Sprintf(format, args...))
}
