package codec

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
)

// isFlat reports whether a value of t is its own memory, of at least one byte.
func isFlat(t reflect.Type) bool { return t.Size() > 0 && isPointerFree(t) }

// A type with an encoding of its own does not count, since its author may have a reason not to copy it.
func isPointerFree(t reflect.Type) bool {
	switch {
	case encodesItself(t):
		return false
	case t.Kind() == reflect.Array:
		return isPointerFree(t.Elem())
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if !isPointerFree(f.Type) {
				return false
			}
		}
		return true
	}
	return isScalar(t)
}

func isScalar(t reflect.Type) bool { return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Complex128 }

// padding masks the bytes of a flat type that belong to no field, and repeats to fill whole words. It is nil if there are none.
// Those bytes hold whatever was in that memory before, which should not leave the process.
type padding []byte

func paddingOf(t reflect.Type) padding {
	for t.Kind() == reflect.Array {
		t = t.Elem()
	}
	mask := bytes.Repeat([]byte{0xff}, int(t.Size()))
	if unmaskFields(mask, t); !slices.Contains(mask, 0xff) {
		return nil
	}
	for len(mask)%8 != 0 {
		mask = append(mask, mask...)
	}
	return mask
}

func unmaskFields(mask []byte, t reflect.Type) {
	switch {
	case t.Size() == 0:
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if f.Name != "_" {
				unmaskFields(mask[f.Offset:], f.Type)
			}
		}
	case t.Kind() == reflect.Array:
		size := int(t.Elem().Size())
		unmaskFields(mask, t.Elem())
		for i := 1; i < t.Len(); i++ {
			copy(mask[i*size:], mask[:size])
		}
	default:
		clear(mask[:t.Size()])
	}
}

// cleared returns values of the type with zeros as their padding. That takes a copy only if it is not zero already.
func (p padding) cleared(data []byte) []byte {
	if p == nil || p.isClear(data) {
		return data
	}
	data = bytes.Clone(data)
	for chunk := range slices.Chunk(data, len(p)) {
		for i := range chunk {
			chunk[i] &^= p[i]
		}
	}
	return data
}

func (p padding) isClear(data []byte) bool {
	var set uint64
	at := 0
	for ; len(data) >= 8; data = data[8:] {
		set |= binary.NativeEndian.Uint64(data) & binary.NativeEndian.Uint64(p[at:])
		if at += 8; at == len(p) {
			at = 0
		}
	}
	for i, b := range data {
		set |= uint64(b & p[at+i])
	}
	return set == 0
}
