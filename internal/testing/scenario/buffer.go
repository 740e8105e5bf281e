package scenario

import (
	"bytes"
	"fmt"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/tensor"
)

// TestingT is the part of a test that this package needs.
type TestingT interface {
	require.TestingT
	Helper()
}

// Layout is how a [Buffer] places its elements.
type Layout string

// The layouts.
const (
	Contiguous Layout = ""
	Spaced     Layout = "spaced"     // a column of a matrix
	Padded     Layout = "padded"     // rows with a gap after each
	Transposed Layout = "transposed" // the transpose of such rows
)

// Layouts lists every layout.
var Layouts = []Layout{Contiguous, Spaced, Padded, Transposed}

const (
	guardElements = 3 // an odd number, so that the view is aligned to no vector
	guardByte     = 0xa5
)

// Buffer is a view in the middle of a larger tensor, whose other elements no call may touch.
type Buffer struct {
	tensor.Tensor
	whole                 tensor.Tensor
	rows, columns         int
	rowStride, itemStride int
}

// NewBuffer places data on a device. Each of its equal parts takes whole rows.
func NewBuffer(t TestingT, d tensor.Device, dtype tensor.DType, layout Layout, data []byte, parts int) *Buffer {
	t.Helper()
	must := func(view tensor.Tensor, err error) tensor.Tensor {
		t.Helper()
		require.NoError(t, err)
		return view
	}
	n := len(data) / dtype.Size()
	b := &Buffer{columns: 1}
	if layout == Padded || layout == Transposed {
		b.columns = smallFactor(n / parts)
	}
	b.rows = n / b.columns

	height, width, gap := b.rows, b.columns, 2
	switch layout {
	case Contiguous:
		gap = 0
	case Transposed:
		height, width = width, height
	}
	b.whole = must(tensor.New(d, dtype, height*(width+gap)+2*guardElements))
	matrix := must(must(b.whole.Narrow(0, guardElements, height*(width+gap))).Reshape(height, width+gap))
	b.Tensor, b.rowStride, b.itemStride = must(matrix.Narrow(1, 0, width)), width+gap, 1
	if layout == Transposed {
		b.Tensor, b.rowStride, b.itemStride = must(b.Transpose(0, 1)), 1, width+gap
	}
	b.Write(t, data)
	return b
}

func smallFactor(n int) int {
	for _, factor := range [...]int{7, 5, 3, 2} {
		if n%factor == 0 {
			return factor
		}
	}
	return 1
}

// Part views the i-th of its equal parts.
func (b *Buffer) Part(t TestingT, i, parts int) tensor.Tensor {
	t.Helper()
	part, err := b.Narrow(0, i*b.rows/parts, b.rows/parts)
	require.NoError(t, err)
	return part
}

// Write replaces the elements.
func (b *Buffer) Write(t TestingT, data []byte) {
	t.Helper()
	image := b.memory(t)
	b.paint(image, data)
	if b.Device() != tensor.CPU {
		require.NoError(t, tensor.Copy(b.whole, onHost(t, b.DType(), image)))
	}
}

// Read returns the elements.
func (b *Buffer) Read(t TestingT) []byte {
	t.Helper()
	data := make([]byte, b.Bytes())
	require.NoError(t, tensor.Copy(onHost(t, b.DType(), data), b.Tensor))
	return data
}

// Expect fails the test unless the elements have exactly the bits of want, and the gaps are untouched.
func (b *Buffer) Expect(t TestingT, want []byte, what any) {
	t.Helper()
	require.Equal(t, b.Bytes(), len(want), "%+v: bytes", what)
	if b.holds(b.memory(t), want) {
		return
	}
	size, elements := b.DType().Size(), b.Read(t)
	for at := 0; at < len(want); at += size {
		if got, want := elements[at:at+size], want[at:at+size]; !bytes.Equal(got, want) {
			require.FailNow(t, fmt.Sprintf("element %d of %v has the bytes %x, want %x", at/size, b, got, want), "%+v", what)
		}
	}
	require.FailNow(t, fmt.Sprintf("memory around or between the elements of %v has changed", b), "%+v", what)
}

// memory returns the whole tensor's bytes, copied only if they are on a device.
func (b *Buffer) memory(t TestingT) []byte {
	t.Helper()
	if b.Device() == tensor.CPU {
		return unsafe.Slice((*byte)(b.whole.UnsafePointer()), b.whole.Bytes())
	}
	image := make([]byte, b.whole.Bytes())
	require.NoError(t, tensor.Copy(onHost(t, b.DType(), image), b.whole))
	return image
}

func (b *Buffer) holds(image, data []byte) bool {
	if b.rowStride == 1 && b.columns == 1 { // spares long tensors a second image
		guard := bytes.Repeat([]byte{guardByte}, guardElements*b.DType().Size())
		rest, guarded := bytes.CutPrefix(image, guard)
		rest, same := bytes.CutPrefix(rest, data)
		return guarded && same && bytes.Count(rest, guard[:1]) == len(rest)
	}
	want := make([]byte, len(image))
	b.paint(want, data)
	return bytes.Equal(image, want)
}

// paint fills image with what the whole tensor holds if the view holds data.
func (b *Buffer) paint(image, data []byte) {
	size := b.DType().Size()
	repeat(image, []byte{guardByte})
	if b.Contiguous() {
		copy(image[guardElements*size:], data)
		return
	}
	for row := range b.rows {
		for column := range b.columns {
			at := guardElements + row*b.rowStride + column*b.itemStride
			data = data[copy(image[at*size:][:size], data):]
		}
	}
}

func onHost(t TestingT, dtype tensor.DType, data []byte) tensor.Tensor {
	t.Helper()
	host, err := tensor.Wrap(unsafe.Pointer(unsafe.SliceData(data)), tensor.CPU, dtype, []int{len(data) / dtype.Size()}, nil)
	require.NoError(t, err)
	return host
}
