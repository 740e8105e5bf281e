package safetensors

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"unsafe"

	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

const (
	// tileBytes bounds what is read or written at a time. It stays in the cache between two passes.
	tileBytes = 1 << 20
	// Between short runs, a gap of up to maxGapBytes is read too, which is faster than another system call.
	maxGapBytes = 1 << 10
)

// buffers are what one reader or writer needs besides the tensor. They are words so that any dtype is aligned.
type buffers struct {
	tile, converted [tileBytes / 8]uint64
	window          [blockBytes]byte
}

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

func view(words *[tileBytes / 8]uint64, dtype tensor.DType, count int) tensor.Tensor {
	return tensor.Tensor(raw.Slice(unsafe.Pointer(words), count, uint8(dtype)))
}

// bytesOf takes a plain tensor.
func bytesOf(t tensor.Tensor) []byte { return unsafe.Slice((*byte)(t.UnsafePointer()), t.Bytes()) }

func isPlain(t tensor.Tensor) bool { return t.Device() == tensor.CPU && t.Contiguous() }

// narrow views the part of t that is tile, given that all of t is box.
func narrow(t tensor.Tensor, box, tile Box) (_ tensor.Tensor, err error) {
	for dim, length := range tile.Size {
		if err == nil && length != box.Size[dim] {
			t, err = t.Narrow(dim, tile.Offset[dim]-box.Offset[dim], length)
		}
	}
	return t, err
}

// Read fills dst with the box of its shape at offset. After a failure to read, dst may be partly filled.
func (t *Tensor) Read(ctx context.Context, dst tensor.Tensor, offset []int) error {
	if err := raw.Tensor(dst).Check(); err != nil {
		return err
	}
	box := Box{offset, dst.Shape()}
	if err := t.CheckRead(dst.DType(), box); err != nil {
		return err
	}
	if err := raw.Tensor(dst).Retain(); err != nil {
		return err
	}
	defer raw.Tensor(dst).Release()
	b := bufferPool.Get().(*buffers)
	defer bufferPool.Put(b)

	needed, tileLen := t, tileBytes/max(t.DType.Size(), dst.DType().Size())
	if box.Len() > tileLen { // Otherwise each tile would look at every chunk.
		needed = t.within(box)
	}
	for tile := range box.tiles(tileLen) {
		part, err := narrow(dst, box, tile)
		if err == nil {
			err = needed.readTile(ctx, part, tile, b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// within returns t with only the chunks that meet box.
func (t *Tensor) within(box Box) *Tensor {
	part := *t
	part.chunks = slices.DeleteFunc(slices.Clone(t.chunks), func(c chunk) bool { return !c.meets(box) })
	return &part
}

func (t *Tensor) readTile(ctx context.Context, dst tensor.Tensor, tile Box, b *buffers) error {
	// A bool is checked before it reaches the caller's memory.
	if isPlain(dst) && dst.DType() == t.DType && t.DType != tensor.Bool {
		return t.readBytes(ctx, bytesOf(dst), tile, b)
	}
	src := view(&b.tile, t.DType, dst.Len())
	if err := t.readBytes(ctx, bytesOf(src), tile, b); err != nil {
		return err
	}
	if !isPlain(dst) && dst.DType() != t.DType { // Convert would allocate for this
		converted := view(&b.converted, dst.DType(), dst.Len())
		if err := tensor.Convert(converted, src); err != nil {
			return err
		}
		src = converted
	}
	return tensor.Convert(dst, src)
}

// writeTo writes all the elements as a file holds them, whatever their dtype.
func (t *Tensor) writeTo(ctx context.Context, w io.Writer) error {
	size := elementBytes(t.DTypeName)
	if size == 0 && len(t.chunks) > 1 {
		return fmt.Errorf("%w: tensor %q is in shards of the unknown dtype %s", errors.ErrUnsupported, t.Name, t.DTypeName)
	} else if size == 0 && len(t.chunks) == 1 {
		asBytes := t.chunks[0]
		asBytes.Box = Whole([]int{int(t.Bytes())})
		return (&Tensor{Info{Name: t.Name, DTypeName: "U8", Shape: asBytes.Size}, []chunk{asBytes}}).writeTo(ctx, w)
	}
	b := bufferPool.Get().(*buffers)
	defer bufferPool.Put(b)
	for tile := range Whole(t.Shape).tiles(tileBytes / max(size, 1)) {
		data := bytesOf(view(&b.tile, tensor.Uint8, tile.Len()*size))
		if err := t.readBytes(ctx, data, tile, b); err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// Verify reads every element.
func (c *Checkpoint) Verify(ctx context.Context) error {
	for _, t := range c.Tensors {
		if err := t.writeTo(ctx, io.Discard); err != nil {
			return err
		}
	}
	return nil
}

// readBytes fills dst with the elements of a box that is not empty, in row-major order.
func (t *Tensor) readBytes(ctx context.Context, dst []byte, box Box, b *buffers) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, c := range t.chunks {
		if !c.meets(box) {
			continue
		}
		if err := c.read(dst, box, len(dst)/box.Len(), b.window[:]); err != nil {
			return fmt.Errorf("tensor %q in %s: %w", t.Name, c.file.name, err)
		}
	}
	if t.DType == tensor.Bool && slices.Max(dst) > 1 {
		return fmt.Errorf("%w: %q holds a bool that is neither 0 nor 1", ErrFormat, t.Name)
	}
	return nil
}

// read copies what the chunk has of box, in runs that are contiguous both in the file and in dst.
func (c chunk) read(dst []byte, box Box, size int, window []byte) error {
	r := entryReader{file: c.file, entry: c.file.Entries[c.entry], buffer: window}
	if c.file.checksums != nil {
		r.checksums = c.file.checksums[c.entry]
	}
	both := c.intersect(box)
	inner := max(len(both.Size)-1, 0) // a run spans the dimensions from this one on
	for inner > 0 && both.Size[inner] == c.Size[inner] && both.Size[inner] == box.Size[inner] {
		inner--
	}
	run, runs, fileStep, dstStep := volume(both.Size[inner:])*size, 1, 0, 0
	if inner > 0 {
		runs, fileStep, dstStep = both.Size[inner-1], volume(c.Size[inner:])*size, volume(box.Size[inner:])*size
	}
	for point := range both.points(max(inner-1, 0)) {
		from, to := int64(c.indexOf(point))*int64(size), box.indexOf(point)*size
		if r.ahead = 0; fileStep-run <= maxGapBytes {
			r.ahead = from + int64(runs-1)*int64(fileStep) + int64(run)
		}
		for i := range runs {
			if err := r.readAt(dst[to+i*dstStep:][:run], from+int64(i)*int64(fileStep)); err != nil {
				return err
			}
		}
	}
	return nil
}
