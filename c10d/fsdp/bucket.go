package fsdp

import (
	"cmp"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

const (
	// bucketBytes is the size at which a bucket of small tensors counts as full.
	bucketBytes = 4 << 20
	// A packed bucket's parts are padded to one length, unless that adds
	// more than freePaddingBytes and one byte for each bytesPerPadding of the bucket.
	freePaddingBytes, bytesPerPadding = 64 << 10, 8
)

// A bucket is some of a unit's parameters that travel in one collective. A large one travels alone, from and to where
// it lies, if it has the bucket's type there. The others are packed: all of rank 0's rows, then all of rank 1's, and so on.
type bucket struct {
	group   *c10d.Group
	members []int        // indices in the unit
	dtype   tensor.DType // on the wire
	// isFlat says that the ranks' parts have one length. Only then can they
	// travel in AllGather and ReduceScatter, which NCCL runs best. Others take the List forms.
	isFlat bool

	// These are for a packed bucket.
	device tensor.Device
	length int // with any padding
	memory tensor.Tensor
}

// assignBuckets makes those of a unit. The layout is fixed, whichever tensors a rank has used.
// Frozen tensors do not travel as gatherWire, which would round them for good.
func (m *Model) assignBuckets(u *unit, values, grads []fullTensor, gatherWire tensor.DType) (err error) {
	u.gathers, err = m.makeBuckets(u, values, func(i int) tensor.DType {
		if !u.params[i].trains {
			return values[i].DType()
		}
		return narrowed(values[i].DType(), gatherWire)
	})
	if err == nil {
		u.reduces, err = m.makeBuckets(u, grads, func(i int) tensor.DType { return narrowed(u.params[i].dtype, m.cfg.Wire) })
	}
	return err
}

// makeBuckets leaves out the tensors that are empty or unset.
func (m *Model) makeBuckets(u *unit, fulls []fullTensor, wireOf func(i int) tensor.DType) (buckets []*bucket, _ error) {
	for _, g := range m.shards.Groups {
		var wires []tensor.DType
		small := map[tensor.DType][]int{}
		for i, full := range fulls {
			switch wire := wireOf(i); {
			case full.Len() == 0 || u.params[i].shards != g:
			case wire == full.DType() && full.Bytes() >= groupext.Of(g).AloneBytes(true): // ranks may differ in their devices
				buckets = append(buckets, &bucket{group: g, members: []int{i}, dtype: wire, isFlat: full.each*g.Size() == full.Len()})
			default:
				if small[wire] = append(small[wire], i); len(small[wire]) == 1 {
					wires = append(wires, wire)
				}
			}
		}
		for _, wire := range wires {
			packed, err := packedBuckets(g, fulls, small[wire], wire)
			if err != nil {
				return nil, err
			}
			buckets = append(buckets, packed...)
		}
	}
	return buckets, nil
}

// packedBuckets pads a bucket to make it flat if that costs little. Rank 0 has the most rows of every tensor.
func packedBuckets(g *c10d.Group, fulls []fullTensor, indices []int, wire tensor.DType) (buckets []*bucket, _ error) {
	ts := make([]tensor.Tensor, len(indices))
	for i, index := range indices {
		ts[i] = fulls[index].Tensor
	}
	assignment, err := tensorutil.AssignBuckets(ts, bucketBytes)
	for _, members := range assignment {
		b, padded := &bucket{group: g, device: ts[members[0]].Device(), dtype: wire}, 0
		for _, i := range members {
			b.members, b.length, padded = append(b.members, indices[i]), b.length+ts[i].Len(), padded+fulls[indices[i]].each*g.Size()
		}
		if b.isFlat = (padded-b.length)*wire.Size() <= freePaddingBytes+b.bytes()/bytesPerPadding; b.isFlat {
			b.length = padded
		}
		buckets = append(buckets, b)
	}
	return buckets, err
}

func (b *bucket) isPacked() bool { return b.length > 0 }

func (b *bucket) bytes() int { return b.length * b.dtype.Size() }

// all returns what travels.
func (b *bucket) all(fulls []fullTensor) tensor.Tensor {
	if b.isPacked() {
		return b.memory
	}
	return fulls[b.members[0]].Tensor
}

// part returns a rank's part of what travels.
func (b *bucket) part(fulls []fullTensor, rank int) tensor.Tensor {
	if !b.isPacked() {
		return fulls[b.members[0]].part(rank)
	}
	if b.isFlat {
		each := b.length / b.group.Size()
		return elements(b.memory, rank*each, each)
	}
	start, length := 0, 0
	for _, i := range b.members {
		first, count := fulls[i].span(rank)
		start, length = start+first, length+count
	}
	return elements(b.memory, start, length)
}

// eachSlot calls do with the place of each member's rows in a rank's part, unless the rank has none of them.
func (b *bucket) eachSlot(fulls []fullTensor, rank int, do func(member int, slot tensor.Tensor) error) error {
	part, at := b.part(fulls, rank), 0
	if !b.isPacked() {
		return do(b.members[0], part)
	}
	for _, i := range b.members {
		if _, count := fulls[i].span(rank); count > 0 {
			if err := do(i, elements(part, at, count)); err != nil {
				return err
			}
			at += count
		}
	}
	return nil
}

// pack copies all the members' rows into a packed bucket, and does nothing for another. So does unpack.
func (b *bucket) pack(fulls []fullTensor) (err error) {
	for rank := 0; b.isPacked() && rank < b.group.Size() && err == nil; rank++ {
		err = b.eachSlot(fulls, rank, func(i int, slot tensor.Tensor) error { return tensor.Convert(slot, fulls[i].part(rank)) })
	}
	return err
}

func (b *bucket) unpack(fulls []fullTensor) (err error) {
	for rank := 0; b.isPacked() && rank < b.group.Size() && err == nil; rank++ {
		err = b.eachSlot(fulls, rank, func(i int, slot tensor.Tensor) error { return tensor.Convert(fulls[i].part(rank), slot) })
	}
	return err
}

// placeBuckets gives memory to the packed buckets, which take turns in it. With prefetching, all the
// gathers of one unit are under way together, and beside a reduction.
func (m *Model) placeBuckets(units []*unit, prefetches bool) error {
	var gathers, inTurn [][]*bucket
	for _, u := range units {
		if inTurn = slices.AppendSeq(inTurn, slices.Chunk(u.reduces, 1)); prefetches {
			gathers = append(gathers, u.gathers)
		} else {
			inTurn = slices.AppendSeq(inTurn, slices.Chunk(u.gathers, 1))
		}
	}
	return cmp.Or(m.placeSets(gathers), m.placeSets(inTurn))
}

// placeSets lays the buckets of each set side by side, and the sets over each other.
func (m *Model) placeSets(sets [][]*bucket) (err error) {
	starts, most := map[*bucket]int{}, map[tensor.Device]int{}
	for _, set := range sets {
		total := 0
		for _, b := range set {
			if b.isPacked() {
				starts[b], total = total, total+aligned(b.bytes())
				most[b.device] = max(most[b.device], total)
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
		if b.memory, err = viewAt(memory[b.device], at, b.dtype, b.length); err != nil {
			return err
		}
		b.memory = flat(b.memory)
	}
	return nil
}
