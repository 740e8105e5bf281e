package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// A Checkpoint is open for reading, which several goroutines may do at once.
type Checkpoint struct {
	Tensors  []*Tensor // sorted by name
	Metadata map[string]string
	// ID is equal for two openings of one save. For the saves of other writers it depends on the headers and a sample of the elements.
	ID string
	// HasChecksums says that reading notices a changed element.
	HasChecksums bool
	// Doubt says why something that was saved could be missing unnoticed. It is empty if nothing can.
	Doubt string
	// Unread lists the safetensors files of its folder that are no part of it, such as a copy in another precision.
	Unread []string

	dir    string // the folder of its files, unless it was opened as a single file
	files  []*file
	byName map[string]*Tensor
}

// A Tensor is the whole of one, whichever files hold it.
type Tensor struct {
	Info
	chunks []chunk
}

// Info is what can be known of a tensor without its files.
type Info struct {
	Name      string
	DTypeName string       // the format's
	DType     tensor.DType // 0 if package tensor lacks it
	Shape     []int
}

// A chunk is the box of a tensor that one file holds.
type chunk struct {
	Box
	file  *file
	entry int
}

// Lookup returns nil if the checkpoint has no such tensor.
func (c *Checkpoint) Lookup(name string) *Tensor { return c.byName[name] }

// Files returns the number of safetensors files.
func (c *Checkpoint) Files() int { return len(c.files) }

// Close closes the files.
func (c *Checkpoint) Close() (err error) {
	for _, f := range c.files {
		err = errors.Join(err, f.Close())
	}
	return err
}

// Bytes returns the size of the elements.
func (t *Tensor) Bytes() (bytes int64) {
	for _, c := range t.chunks {
		bytes += c.file.Entries[c.entry].bytes()
	}
	return bytes
}

func (i Info) String() string { return fmt.Sprintf("%s%v", i.DTypeName, i.Shape) }

// add takes an entry of one of c.files as a chunk, and widens its tensor to hold it.
func (c *Checkpoint) add(f *file, index int, offset []int) error {
	e := f.Entries[index]
	t := c.byName[e.Name]
	if t == nil {
		t = &Tensor{Info: Info{Name: e.Name, DTypeName: e.DType, DType: dtypeOf(e.DType), Shape: make([]int, len(e.Shape))}}
		c.byName[e.Name], c.Tensors = t, append(c.Tensors, t)
	} else if e.DType != t.DTypeName || len(e.Shape) != len(t.Shape) {
		first := t.chunks[0]
		return damaged("tensor %q is %s%v in %s, and %s%v in %s", e.Name, t.DTypeName, first.Size, first.file.name, e.DType, e.Shape, f.name)
	}
	box := Box{offset, e.Shape}
	if !box.Within(slices.Repeat([]int{math.MaxInt}, len(e.Shape))) {
		return damaged("%s does not say rightly where its shard of %q lies: it has %v", f.name, e.Name, box)
	}
	for dim := range t.Shape {
		t.Shape[dim] = max(t.Shape[dim], box.end(dim))
	}
	t.chunks = append(t.chunks, chunk{box, f, index})
	return nil
}

// finish checks that every tensor is complete.
func (c *Checkpoint) finish() error {
	slices.SortFunc(c.Tensors, func(a, b *Tensor) int { return cmp.Compare(a.Name, b.Name) })
	var boxes []Box
	for _, t := range c.Tensors {
		t.chunks, boxes = slices.DeleteFunc(t.chunks, func(c chunk) bool { return c.Len() == 0 }), boxes[:0]
		for _, c := range t.chunks {
			boxes = append(boxes, c.Box)
		}
		if err := CheckCover(t.Shape, boxes, func(i int) string { return t.chunks[i].file.name }); err != nil {
			return damaged("a file is missing or left from another save: tensor %q: %v", t.Name, err)
		}
	}
	c.HasChecksums = !slices.ContainsFunc(c.files, func(f *file) bool { return f.checksums == nil })
	if c.ID == "" {
		var sums []byte
		for _, f := range c.files {
			sum, err := f.fingerprint()
			if err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%08x", sum)
		}
		c.ID = fmt.Sprintf("%08x", checksum(sums))
	}
	return nil
}

// CheckRead returns the error that [Tensor.Read] has for its arguments.
func (t *Tensor) CheckRead(dtype tensor.DType, box Box) error {
	switch {
	case t.DType == 0:
		return fault.Newf(fault.ErrUnavailable, "tensor %q has the dtype %s, which package tensor lacks", t.Name, t.DTypeName)
	case dtype != t.DType && (!dtype.IsFloat() || !t.DType.IsFloat()):
		return fault.Newf(fault.ErrMismatch, "tensor %q is %v, which does not fit %v: only floats are converted", t.Name, t.DType, dtype)
	case len(box.Size) != len(t.Shape):
		return fault.Newf(fault.ErrInvalid, "tensor %q has the shape %v, and the destination %v: Reshape it to as many dimensions", t.Name, t.Shape, box.Size)
	case !box.Within(t.Shape):
		return fault.Newf(fault.ErrInvalid, "tensor %q has the shape %v, which does not hold the box %v", t.Name, t.Shape, box)
	}
	return nil
}
