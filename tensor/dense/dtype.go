package dense

import (
	"reflect"

	"github.com/x448/float16"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/tensor"
)

type dtypePair struct {
	gorgonia gt.Dtype
	ours     tensor.DType
}

func pairFor[T tensor.Element]() dtypePair {
	return dtypePair{gt.Dtype{Type: reflect.TypeFor[T]()}, tensor.Of([]T(nil)).DType()}
}

// dtypes goes by exact type: by kind, a 16-bit float would pass for uint16 and have its bits added.
// The first match wins, so int and uint come after the types of fixed size.
var dtypes = []dtypePair{
	pairFor[float32](), pairFor[float64](), pairFor[float16.Float16](), pairFor[tensor.BF16](),
	pairFor[complex64](), pairFor[complex128](), pairFor[bool](),
	pairFor[int8](), pairFor[int16](), pairFor[int32](), pairFor[int64](), pairFor[int](),
	pairFor[uint8](), pairFor[uint16](), pairFor[uint32](), pairFor[uint64](), pairFor[uint](),
}

func dtypeOf(t gt.Dtype) (tensor.DType, error) {
	for _, pair := range dtypes {
		if pair.gorgonia == t {
			return pair.ours, nil
		}
	}
	if t.Type == nil {
		return 0, invalid("the tensor has no element type")
	}
	return 0, invalid("elements of type %v are not supported", t.Type)
}

func gorgoniaDtype(t tensor.DType) (gt.Dtype, error) {
	for _, pair := range dtypes {
		if pair.ours == t {
			return pair.gorgonia, nil
		}
	}
	return gt.Dtype{}, invalid("Gorgonia has no type for elements of %v", t)
}
