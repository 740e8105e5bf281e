package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// An offer is a shard as rank 0 hears of it.
type offer struct {
	Name      string
	DType     tensor.DType
	Shape     []int
	Box       safetensors.Box
	MayDiffer bool
}

func (o offer) bytes() int { return o.Box.Len() * o.DType.Size() }

// A duty says what a rank is to do with one of its offers.
type duty = uint8

const (
	toWrite duty = 1 << iota
	toCompare
)

// A plan is one rank's part in a sharded save.
type plan struct {
	part
	compared []tensor.Tensor // in the order of the offers
	boxes    []replicated    // of all ranks; only rank 0 has them
}

// newPlan checks the shards of all ranks, but not their elements.
func newPlan(c call, state map[string]Shard, metadata map[string]string) (p plan, _ error) {
	own, err := offersOf(state)
	if err == nil && c.isRoot() {
		err = safetensors.CheckMetadata(metadata)
	}
	keys, err := broadcast(c, slices.Sorted(maps.Keys(metadata)), err)
	if err != nil {
		return p, err
	}
	all, err := gather(c, own, checkMetadataKept(metadata, keys))
	if err != nil {
		return p, err
	}
	p.boxes, err = boxesOf(all)
	duties := make([]duty, len(own))
	if err := c.exchange(err, func(ctx context.Context) error {
		var each []tensor.Tensor
		for _, duties := range assign(all, p.boxes) {
			each = append(each, tensor.Of(duties))
		}
		return c.g.ScatterList(ctx, tensor.Of(duties), each, 0)
	}); err != nil {
		return p, err
	}

	p.part = part{map[string]tensor.Tensor{}, map[string][]int{}}
	for i, o := range own {
		if duties[i]&toCompare != 0 {
			p.compared = append(p.compared, state[o.Name].Tensor)
		}
		if duties[i]&toWrite == 0 {
			continue
		}
		p.tensors[o.Name], p.offsets[o.Name] = state[o.Name].Tensor, slices.Clone(o.Box.Offset)
		if o.Box.Len() == 0 { // it stands for the whole of an empty tensor, whose shape it must keep
			p.tensors[o.Name], _ = tensor.Wrap(nil, tensor.CPU, o.DType, o.Shape, nil) // a failure shows in the writing
		}
	}
	return p, nil
}

func offersOf(state map[string]Shard) (offers []offer, _ error) {
	for _, name := range slices.Sorted(maps.Keys(state)) {
		s := state[name]
		shape, box, err := s.place(name)
		if err = cmp.Or(err, safetensors.CheckTensor(name, s.Tensor)); err != nil {
			return nil, err
		}
		offers = append(offers, offer{name, s.Tensor.DType(), shape, box, s.MayDiffer})
	}
	return offers, nil
}

// A holder is a rank, and the index of one of its offers.
type holder struct{ rank, index int }

// A replicated box is one that one or more ranks offer.
type replicated struct {
	offer            // its MayDiffer is set only if that of every holder is
	holders []holder // in the order of the ranks
}

func (r replicated) isCompared() bool { return len(r.holders) > 1 && !r.MayDiffer && r.Box.Len() > 0 }

// writers returns the holders of which any may write the box.
func (r replicated) writers() []holder {
	if r.MayDiffer {
		return r.holders[:1]
	}
	return r.holders
}

// boxesOf returns the boxes that make up the tensors, in the order of the names.
func boxesOf(offers [][]offer) (boxes []replicated, _ error) {
	byName := map[string][]holder{}
	for rank, own := range offers {
		for i, o := range own {
			byName[o.Name] = append(byName[o.Name], holder{rank, i})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		distinct, err := distinctBoxes(offers, byName[name])
		if err != nil {
			return nil, fmt.Errorf("%w: tensor %q: %w", c10d.ErrMismatch, name, err)
		}
		boxes = append(boxes, distinct...)
	}
	areStages := stagesAmong(offers)
	for i, box := range boxes {
		// Two stages' buffers of one name are no replicas, so nothing excuses a difference between them.
		boxes[i].MayDiffer = box.MayDiffer && !slices.ContainsFunc(box.holders, func(h holder) bool { return areStages(box.holders[0].rank, h.rank) })
	}
	return boxes, nil
}

// stagesAmong returns whether two ranks hold different parts of a model: each has a parameter that the other lacks.
func stagesAmong(offers [][]offer) func(a, b int) bool {
	hasOwn := func(a, b int) bool {
		return slices.ContainsFunc(offers[a], func(o offer) bool {
			_, found := slices.BinarySearchFunc(offers[b], o.Name, func(o offer, name string) int { return cmp.Compare(o.Name, name) })
			return !found && !o.MayDiffer
		})
	}
	known := map[[2]int]bool{}
	return func(a, b int) bool {
		if _, ok := known[[2]int{a, b}]; !ok {
			known[[2]int{a, b}] = hasOwn(a, b) && hasOwn(b, a)
		}
		return known[[2]int{a, b}]
	}
}

// assign returns the duty of each offer of each rank. Each box goes to the writer that has
// least so far, starting with those that leave no choice and then the largest.
func assign(offers [][]offer, boxes []replicated) [][]duty {
	duties, bytes := make([][]duty, len(offers)), make([]int, len(offers))
	for rank, own := range offers {
		duties[rank] = make([]duty, len(own))
	}
	for _, box := range slices.SortedStableFunc(slices.Values(boxes), func(a, b replicated) int {
		return cmp.Or(cmp.Compare(len(a.writers()), len(b.writers())), cmp.Compare(b.bytes(), a.bytes()))
	}) {
		if box.isCompared() {
			for _, h := range box.holders {
				duties[h.rank][h.index] = toCompare
			}
		}
		h := slices.MinFunc(box.writers(), func(a, b holder) int { return cmp.Compare(bytes[a.rank], bytes[b.rank]) })
		duties[h.rank][h.index] |= toWrite
		bytes[h.rank] += box.bytes()
	}
	return duties
}

// distinctBoxes checks the offers of one tensor. It leaves out empty boxes, which could hide a full one
// from PyTorch, unless the whole tensor is empty.
func distinctBoxes(offers [][]offer, holders []holder) (distinct []replicated, _ error) {
	first := offers[holders[0].rank][holders[0].index]
	var boxes []safetensors.Box
	seen := map[string]int{}
	for _, h := range holders {
		o := offers[h.rank][h.index]
		if o.DType != first.DType || !slices.Equal(o.Shape, first.Shape) {
			return nil, fmt.Errorf("rank %d has it as %v%v, and rank %d as %v%v", holders[0].rank, first.DType, first.Shape, h.rank, o.DType, o.Shape)
		}
		if o.Box.Len() == 0 {
			continue
		}
		key := o.Box.String()
		if _, ok := seen[key]; !ok {
			seen[key], distinct, boxes = len(distinct), append(distinct, replicated{offer: o}), append(boxes, o.Box)
		}
		box := &distinct[seen[key]]
		box.holders, box.MayDiffer = append(box.holders, h), box.MayDiffer && o.MayDiffer
	}
	err := safetensors.CheckCover(first.Shape, boxes, func(i int) string { return fmt.Sprint("rank ", distinct[i].holders[0].rank) })
	if len(distinct) == 0 {
		return []replicated{{first, holders}}, err
	}
	return distinct, err
}
