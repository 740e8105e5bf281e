package codec

import (
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"unsafe"
)

// A packer writes and reads the value at an address. A string or a slice starts with its
// length, and a pointer with a length of 1. Either has a length of -1 if it is nil.
type packer struct {
	pack   func(out []byte, p unsafe.Pointer) []byte
	unpack func(r *reader, p unsafe.Pointer)
}

// packerOf reports false for a type that needs gob. The types that contain t are in outer.
func packerOf(t reflect.Type, outer []reflect.Type) (packer, bool) {
	if encodesItself(t) || slices.Contains(outer, t) {
		return packer{}, false
	}
	outer = append(outer, t)
	switch kind := t.Kind(); {
	case isPointerFree(t):
		return repeated(t, packer{}).times(1), true
	case kind == reflect.String:
		return stringPacker, true
	case kind == reflect.Struct:
		return structPacker(t, outer)
	case kind != reflect.Array && kind != reflect.Slice && kind != reflect.Pointer:
		return packer{}, false
	}
	item, ok := packerOf(t.Elem(), outer)
	switch {
	case !ok:
		return packer{}, false
	case t.Kind() == reflect.Array:
		return repeated(t.Elem(), item).times(t.Len()), true
	case t.Kind() == reflect.Slice:
		return slicePacker(t, repeated(t.Elem(), item)), true
	}
	return pointerPacker(t, item), true
}

// items packs values that lie side by side. Pointer-free ones take a single copy.
type items struct {
	size        int
	pointerFree bool
	padding     padding
	each        packer
}

func repeated(t reflect.Type, each packer) items {
	it := items{size: int(t.Size()), pointerFree: t.Size() == 0 || isPointerFree(t), each: each}
	if isFlat(t) {
		it.padding = paddingOf(t)
	}
	return it
}

func (it items) pack(out []byte, p unsafe.Pointer, n int) []byte {
	if it.pointerFree {
		return append(out, it.padding.cleared(bytesAt(p, n*it.size))...)
	}
	for i := range n {
		out = it.each.pack(out, unsafe.Add(p, i*it.size))
	}
	return out
}

func (it items) unpack(r *reader, p unsafe.Pointer, n int) {
	if it.pointerFree {
		copy(bytesAt(p, n*it.size), r.next(n*it.size))
		return
	}
	for i := range n {
		it.each.unpack(r, unsafe.Add(p, i*it.size))
	}
}

func (it items) times(n int) packer {
	return packer{
		func(out []byte, p unsafe.Pointer) []byte { return it.pack(out, p, n) },
		func(r *reader, p unsafe.Pointer) { it.unpack(r, p, n) },
	}
}

var stringPacker = packer{
	func(out []byte, p unsafe.Pointer) []byte {
		s := *(*string)(p)
		return append(appendLength(out, len(s)), s...)
	},
	func(r *reader, p unsafe.Pointer) { *(*string)(p) = string(r.next(r.length())) },
}

func slicePacker(t reflect.Type, it items) packer {
	return packer{
		func(out []byte, p unsafe.Pointer) []byte {
			s := reflect.NewAt(t, p).Elem()
			if s.IsNil() {
				return appendLength(out, -1)
			}
			return it.pack(appendLength(out, s.Len()), s.UnsafePointer(), s.Len())
		},
		func(r *reader, p unsafe.Pointer) {
			switch n := r.length(); {
			case n > len(r.data) && it.size > 0:
				r.failed = true
			case n >= 0:
				s := reflect.MakeSlice(t, n, n)
				it.unpack(r, s.UnsafePointer(), n)
				reflect.NewAt(t, p).Elem().Set(s)
			}
		},
	}
}

func pointerPacker(t reflect.Type, target packer) packer {
	return packer{
		func(out []byte, p unsafe.Pointer) []byte {
			if p = *(*unsafe.Pointer)(p); p == nil {
				return appendLength(out, -1)
			}
			return target.pack(appendLength(out, 1), p)
		},
		func(r *reader, p unsafe.Pointer) {
			if r.length() == 1 {
				fresh := reflect.New(t.Elem()).UnsafePointer()
				target.unpack(r, fresh)
				*(*unsafe.Pointer)(p) = fresh
			}
		},
	}
}

func structPacker(t reflect.Type, outer []reflect.Type) (packer, bool) {
	type field struct {
		packer
		offset uintptr
	}
	var fields []field
	for f := range t.Fields() {
		if holdsNothing(f) {
			continue
		}
		each, ok := packerOf(f.Type, outer)
		if !ok {
			return packer{}, false
		}
		fields = append(fields, field{each, f.Offset})
	}
	return packer{
		func(out []byte, p unsafe.Pointer) []byte {
			for _, f := range fields {
				out = f.pack(out, unsafe.Add(p, f.offset))
			}
			return out
		},
		func(r *reader, p unsafe.Pointer) {
			for _, f := range fields {
				f.unpack(r, unsafe.Add(p, f.offset))
			}
		},
	}, true
}

func appendLength(out []byte, n int) []byte { return binary.AppendVarint(out, int64(n)) }

var errLength = errors.New("its length does not fit the type")

// A reader hands out packed bytes. Past their end it fails, and returns nothing.
type reader struct {
	data   []byte
	failed bool
}

func (r *reader) next(n int) (part []byte) {
	if n < 0 || n > len(r.data) {
		r.failed = true
		return nil
	}
	part, r.data = r.data[:n], r.data[n:]
	return part
}

func (r *reader) length() int {
	n, size := binary.Varint(r.data)
	if size <= 0 {
		r.failed = true
		return -1
	}
	r.data = r.data[size:]
	return int(n)
}
