package fsdp

import (
	"cmp"
	"context"
	"slices"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/groupext"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

const (
	// bucketBytes is the size at which a bucket of small tensors counts as full.
	bucketBytes = 4 << 20
	// A packed bucket's parts are padded to one length, unless that adds
	// more than freePaddingBytes and one byte for each bytesPerPadding of the bucket.
	freePaddingBytes, bytesPerPadding = 64 << 10, 8
)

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
	// isFlat says that the ranks' parts have one length. Only then can they
	// travel in AllGather and ReduceScatter, which NCCL runs best. Others take the List forms.
	isFlat bool

	// These are for a packed bucket.
	device  tensor.Device
	dtype   tensor.DType // on the wire
	lengths [][]int      // by rank and member, and last that of any padding
	bytes   int
	all     tensor.Tensor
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
			buckets = append(buckets, &bucket{group: g, members: []int{i}, isFlat: w.rows[0].Len()*g.Size() == w.Len()})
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
		b.pad()
		buckets = append(buckets, b)
	}
	return buckets, err
}

// pad makes a packed bucket flat if that costs little. Rank 0 has the most rows of every tensor.
func (b *bucket) pad() {
	longest := sum(b.lengths[0])
	padded := longest * len(b.lengths) * b.dtype.Size()
	if b.isFlat = padded-b.bytes <= freePaddingBytes+b.bytes/bytesPerPadding; !b.isFlat {
		return
	}
	b.bytes = padded
	for rank, lengths := range b.lengths {
		b.lengths[rank] = append(lengths, longest-sum(lengths))
	}
}

func sum(lengths []int) (total int) {
	for _, length := range lengths {
		total += length
	}
	return total
}

func (b *bucket) isPacked() bool { return b.lengths != nil }

// travelling returns what travels, and each rank's part of it.
func (b *bucket) travelling(wholes []whole) (all tensor.Tensor, parts []tensor.Tensor) {
	if b.isPacked() {
		return b.all, b.parts
	}
	return wholes[b.members[0]].Tensor, wholes[b.members[0]].rows
}

func (b *bucket) allGather(ctx context.Context, wholes []whole, own tensor.Tensor) *c10d.Work {
	all, parts := b.travelling(wholes)
	if b.isFlat {
		return b.group.AllGatherAsync(ctx, all, own)
	}
	return b.group.AllGatherListAsync(ctx, parts, own)
}

func (b *bucket) reduceScatter(ctx context.Context, own tensor.Tensor, wholes []whole) error {
	all, parts := b.travelling(wholes)
	if b.isFlat {
		return b.group.ReduceScatter(ctx, own, all, c10d.Avg)
	}
	return b.group.ReduceScatterList(ctx, own, parts, c10d.Avg)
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
func (b *bucket) place(memory tensor.Tensor, at int) (err error) {
	if b.all, err = viewAt(memory, at, b.dtype, b.bytes/b.dtype.Size()); err != nil {
		return err
	}
	for _, lengths := range b.lengths {
		part, err := viewAt(memory, at, b.dtype, sum(lengths))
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
