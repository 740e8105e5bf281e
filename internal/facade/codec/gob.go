package codec

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"reflect"
)

// boxed holds a value, or none for a nil pointer, which gob refuses. Gob would
// drop a field that points at zero, or that is -0, but it keeps every element.
type boxed[T any] struct{ Value []T }

func encodeGob[T any](v *T) (data []byte, err error) {
	defer func() {
		if r := recover(); r != nil { // gob panics on some nil pointers
			err = fmt.Errorf("%v", r)
		}
	}()
	var box boxed[T]
	if r := reflect.ValueOf(v).Elem(); r.Kind() != reflect.Pointer && r.Kind() != reflect.Interface || !r.IsNil() {
		box.Value = []T{*v}
	}
	var buffer bytes.Buffer
	err = gob.NewEncoder(&buffer).Encode(box)
	return buffer.Bytes(), err
}

func decodeGob[T any](v *T, data []byte) error {
	var box boxed[T]
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&box); err != nil {
		return err
	}
	if len(box.Value) > 0 {
		*v = box.Value[0]
	}
	return nil
}
