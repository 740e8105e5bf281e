// Package codec turns Go values into bytes and back, for ranks that run the same build.
//
// Each type has one of these forms:
//
//   - A pointer-free type, a string, or a slice of a pointer-free type is its own memory.
//   - Structs, arrays, slices and pointers that are made of those are packed part after part (pack.go).
//   - A type with a map, an interface or an encoding of its own, or one that contains itself, uses gob (gob.go).
//
// The bytes do not say what type they are, so the caller compares [Codec.ID] before it decodes.
package codec

import (
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// A Codec encodes and decodes the values of one type. Any goroutine may use it.
type Codec[T any] struct {
	Name string // as %T prints it
	ID   uint64 // a hash of the type's names and layout

	form     form
	itemSize int     // of a slice's element, and 1 for a string
	padding  padding // of the value, or of a slice's element
	packer   packer
	checked  checkedType
}

type form uint8

const (
	flatForm form = iota
	stringForm
	sliceForm
	packedForm
	gobForm
)

var codecs sync.Map // from a reflect.Type to its *Codec

// For returns the codec of T.
func For[T any]() *Codec[T] {
	t := reflect.TypeFor[T]()
	if c, ok := codecs.Load(t); ok {
		return c.(*Codec[T])
	}
	id := fnv.New64a()
	describe(id, t, map[reflect.Type]int{})
	c := &Codec[T]{Name: t.String(), ID: id.Sum64()}
	switch {
	case isFlat(t):
		c.form, c.padding = flatForm, paddingOf(t)
	case t.Kind() == reflect.String && !encodesItself(t):
		c.form, c.itemSize = stringForm, 1
	case t.Kind() == reflect.Slice && !encodesItself(t) && isFlat(t.Elem()):
		c.form, c.itemSize, c.padding = sliceForm, int(t.Elem().Size()), paddingOf(t.Elem())
	default:
		c.form, c.checked = gobForm, checkType(t)
		if p, ok := packerOf(t, nil); ok {
			c.form, c.packer = packedForm, p
		}
	}
	codecs.Store(t, c)
	return c
}

// describe writes out all that tells t from other types. The name is not enough, since two functions may each declare it.
func describe(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if number, ok := seen[t]; ok {
		_, _ = fmt.Fprintf(w, "#%d;", number)
		return
	}
	seen[t] = len(seen)
	_, _ = fmt.Fprintf(w, "%s %s %s %d;", t.PkgPath(), t, t.Kind(), t.Size())
	switch t.Kind() {
	case reflect.Map:
		describe(w, t.Key(), seen)
		describe(w, t.Elem(), seen)
	case reflect.Array, reflect.Slice, reflect.Pointer:
		describe(w, t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			_, _ = fmt.Fprintf(w, "%s@%d ", f.Name, f.Offset)
			describe(w, f.Type, seen)
		}
	}
}

// Encode returns the bytes of *v, which may be its own memory and so are only to be read. They are
// nil for a nil slice, and that difference from no bytes has to reach the decoder.
// A value that would not arrive whole is refused.
func (c *Codec[T]) Encode(v *T) ([]byte, error) {
	p := unsafe.Pointer(v)
	switch {
	case c.form == flatForm:
		return c.padding.cleared(bytesAt(p, int(unsafe.Sizeof(*v)))), nil
	case c.form == stringForm:
		s := *(*string)(p)
		return unsafe.Slice(unsafe.StringData(s), len(s)), nil
	case c.form == sliceForm:
		items := *(*[]byte)(p) // all slices have one layout
		return c.padding.cleared(unsafe.Slice(unsafe.SliceData(items), len(items)*c.itemSize)), nil
	case c.checked.refusal != nil:
		return nil, c.checked.refusal
	case c.form == packedForm:
		return c.packer.pack(make([]byte, 0, 128), p), nil
	}
	if err := c.checked.checkValue(reflect.ValueOf(v).Elem(), 0); err != nil {
		return nil, err
	}
	return encodeGob(v)
}

// Decode sets *v, which is zero, to the value that data encodes. It keeps no reference to data.
func (c *Codec[T]) Decode(v *T, data []byte) error {
	if data != nil && (c.form == stringForm || c.form == sliceForm) {
		data = append(Buffer(len(data))[:0], data...)
	}
	return c.Adopt(v, data)
}

// Adopt is [Codec.Decode] for data from [Buffer], which becomes the memory of a string or a slice.
func (c *Codec[T]) Adopt(v *T, data []byte) error {
	p := unsafe.Pointer(v)
	switch c.form {
	case flatForm:
		if len(data) != int(unsafe.Sizeof(*v)) {
			return errLength
		}
		copy(bytesAt(p, len(data)), data)
	case stringForm:
		*(*string)(p) = unsafe.String(unsafe.SliceData(data), len(data))
	case sliceForm:
		if len(data)%c.itemSize != 0 {
			return errLength
		}
		*(*[]byte)(p) = slices.Clip(data[:len(data)/c.itemSize])
	case packedForm:
		r := reader{data: data}
		if c.packer.unpack(&r, p); r.failed || len(r.data) > 0 {
			return errLength
		}
	case gobForm:
		return decodeGob(v, data)
	}
	return nil
}

// Buffer returns n bytes that are aligned for any type, all of which the caller overwrites. Zeroing
// them would take as long as the copy that fills them, and only a Builder allocates without that.
func Buffer(n int) []byte {
	const leastAligned = 16 // the runtime packs smaller objects together
	var b strings.Builder
	b.Grow(max(n, leastAligned))
	b.WriteByte(0) // an empty string has no address
	return unsafe.Slice(unsafe.StringData(b.String()), n)
}

func bytesAt(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }
