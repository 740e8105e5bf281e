package fsdp

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/groupext"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// bucketBytes is the size at which a bucket of small tensors counts as full.
const bucketBytes = 4 << 20

// A whole is a tensor and each rank's rows of it. All views are made once, because garbage
// from every step would let Go's heap grow to twice the model.
type whole struct {
	tensor.Tensor
	group *c10d.Group     // of its shards
	rows  []tensor.Tensor // by rank
}

func (w whole) own() tensor.Tensor { return w.rows[w.group.Rank()] }

// cut takes the zero Tensor too. A scalar counts as one row.
func cut(g *c10d.Group, t tensor.Tensor) whole {
	w, shape := whole{t, g, make([]tensor.Tensor, g.Size())}, t.Shape()
	if len(shape) == 0 {
		t, _ = t.Reshape(1)
		shape = []int{1}
	}
	for rank := range w.rows {
		offset, size := mesh.Chunk(shape[0], g.Size(), rank)
		w.rows[rank], _ = t.Narrow(0, offset, size) // the range is within the shape
	}
	return w
}

func tensorsOf(wholes []whole) []tensor.Tensor {
	ts := make([]tensor.Tensor, len(wholes))
	for i, w := range wholes {
		ts[i] = w.Tensor
	}
	return ts
}

// A bucket is some of a unit's parameters that travel in one collective. A large one travels alone, from
// and to where it lies. The others are packed: all of rank 0's rows, then all of rank 1's, and so on.
type bucket struct {
	group   *c10d.Group
	members []int // indices in the unit

	// These are for a packed bucket.
	device  tensor.Device
	dtype   tensor.DType // on the wire
	lengths [][]int      // by rank and member
	bytes   int
	parts   []tensor.Tensor   // by rank
	slots   [][]tensor.Tensor // by rank and member
}

// assignBuckets leaves out the wholes that are unset. The layout is fixed, whichever of them a rank has used.
// Frozen tensors are packed apart under a wire type, which would round them for good.
func (m *Model) assignBuckets(u *unit, wholes []whole, wire tensor.DType) (buckets []*bucket, _ error) {
	for _, g := range m.shards.Groups {
		for _, travelsAs := range slices.Compact([]tensor.DType{wire, 0}) {
			chosen := make([]whole, len(wholes))
			for i, w := range wholes {
				if w.group == g && (wire == 0 || u.params[i].trains == (travelsAs != 0)) {
					chosen[i] = w
				}
			}
			more, err := makeBuckets(g, chosen, travelsAs)
			if err != nil {
				return nil, err
			}
			buckets = append(buckets, more...)
		}
	}
	return buckets, nil
}

func makeBuckets(g *c10d.Group, wholes []whole, wire tensor.DType) (buckets []*bucket, _ error) {
	var small []tensor.Tensor
	var indices []int
	for i, w := range wholes {
		switch {
		case w.Len() == 0:
		case wire == 0 && w.Bytes() >= groupext.Of(g).AloneBytes(true): // ranks may differ in their devices
			buckets = append(buckets, &bucket{group: g, members: []int{i}})
		default:
			small, indices = append(small, w.Tensor), append(indices, i)
		}
	}
	assignment, err := tensorutil.AssignBuckets(small, bucketBytes)
	for _, members := range assignment {
		b := &bucket{group: g, device: small[members[0]].Device(), dtype: cmp.Or(wire, small[members[0]].DType()), lengths: make([][]int, g.Size())}
		for _, i := range members {
			b.members, b.bytes = append(b.members, indices[i]), b.bytes+small[i].Len()*b.dtype.Size()
			for rank, rows := range wholes[indices[i]].rows {
				b.lengths[rank] = append(b.lengths[rank], rows.Len())
			}
		}
		buckets = append(buckets, b)
	}
	return buckets, err
}

func (b *bucket) isPacked() bool { return b.lengths != nil }

// partsOf returns each rank's part of what travels.
func (b *bucket) partsOf(wholes []whole) []tensor.Tensor {
	if b.isPacked() {
		return b.parts
	}
	return wholes[b.members[0]].rows
}

// pack copies the members' rows into one rank's part. It does nothing for a bucket that is not packed, nor does unpack.
func (b *bucket) pack(rank int, rows func(member int) tensor.Tensor) (err error) {
	for j := 0; b.isPacked() && j < len(b.members) && err == nil; j++ {
		err = tensor.Convert(b.slots[rank][j], rows(b.members[j]))
	}
	return err
}

func (b *bucket) unpack(rank int, rows func(member int) tensor.Tensor) (err error) {
	for j := 0; b.isPacked() && j < len(b.members) && err == nil; j++ {
		err = tensor.Convert(rows(b.members[j]), b.slots[rank][j])
	}
	return err
}

// place makes the views of a packed bucket that lies in memory from the given byte on.
func (b *bucket) place(memory tensor.Tensor, at int) error {
	for _, lengths := range b.lengths {
		total := 0
		for _, length := range lengths {
			total += length
		}
		part, err := viewAt(memory, at, b.dtype, total)
		if err != nil {
			return err
		}
		slots, err := part.Split(lengths...)
		if err != nil {
			return err
		}
		b.parts, b.slots, at = append(b.parts, part), append(b.slots, slots), at+part.Bytes()
	}
	return nil
}

// aligned rounds a size up to a cache line.
func aligned(bytes int) int { return (bytes + 63) &^ 63 }

// viewAt returns a tensor inside memory, which is one of bytes with room to spare.
func viewAt(memory tensor.Tensor, at int, dtype tensor.DType, shape ...int) (tensor.Tensor, error) {
	return tensor.Wrap(unsafe.Add(memory.UnsafePointer(), at), memory.Device(), dtype, shape, nil)
}

// placeAll gives memory to the packed ones among several sets of buckets. Those
// of a set are under way together, and the sets take turns in the same memory.
func (m *Model) placeAll(sets [][]*bucket) (err error) {
	starts, most := map[*bucket]int{}, map[tensor.Device]int{}
	for _, set := range sets {
		total := 0
		for _, b := range set {
			if b.isPacked() {
				starts[b], total = total, total+aligned(b.bytes)
				most[b.device] = max(most[b.device], total+1) // so that an empty part does not point past the end
			}
		}
	}
	memory := map[tensor.Device]tensor.Tensor{}
	for device, bytes := range most {
		if memory[device], err = m.allocate(device, tensor.Uint8, bytes); err != nil {
			return err
		}
	}
	for b, at := range starts {
		if err := b.place(memory[b.device], at); err != nil {
			return err
		}
	}
	return nil
}
