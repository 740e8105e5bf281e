package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/goc10d/goc10d/tensor"
)

// A file is the length of its header as eight little-endian bytes, that header in JSON, and the
// elements of all tensors in row-major order, with no gaps.
const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // as in the reference library
	maxDims        = 64          // as in PyTorch and NumPy
	metadataKey    = "__metadata__"
)

var dtypeNames = map[tensor.DType]string{
	tensor.Bool: "BOOL",
	tensor.Int8: "I8", tensor.Int16: "I16", tensor.Int32: "I32", tensor.Int64: "I64",
	tensor.Uint8: "U8", tensor.Uint16: "U16", tensor.Uint32: "U32", tensor.Uint64: "U64",
	tensor.Float16: "F16", tensor.BFloat16: "BF16", tensor.Float32: "F32", tensor.Float64: "F64",
	tensor.Complex64: "C64",
}

// dtypeOf returns 0 for a dtype that package tensor lacks.
func dtypeOf(name string) tensor.DType { return dtypesByName[name] }

var dtypesByName = func() map[string]tensor.DType {
	dtypes := map[string]tensor.DType{}
	for dtype, name := range dtypeNames {
		dtypes[name] = dtype
	}
	return dtypes
}()

// elementBytes returns 0 if that is unknown or no whole number.
func elementBytes(dtypeName string) int {
	if strings.HasPrefix(dtypeName, "F8_") {
		return 1
	}
	return dtypeOf(dtypeName).Size()
}

type header struct {
	Entries  []entry // in the order of their elements
	Metadata map[string]string
	checksum uint32 // of the text that it was read from
	isSealed bool
}

type entry struct {
	Name    string  `json:"-"`
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"` // start and end, from the end of the header
}

func (e entry) bytes() int64 { return e.Offsets[1] - e.Offsets[0] }

// encode returns all that precedes the elements.
func (h header) encode() ([]byte, error) {
	members := map[string]any{}
	if len(h.Metadata) > 0 {
		members[metadataKey] = h.Metadata
	}
	for _, e := range h.Entries {
		members[e.Name] = e
	}
	text, err := json.Marshal(members)
	if err != nil {
		return nil, err
	}
	text = seal(text)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}

// readHeader reads the header of a file of the given size, and checks it against that size.
func readHeader(file io.ReaderAt, size int64) (h header, dataStart int64, err error) {
	start := make([]byte, min(size, sniffBytes))
	if _, err := file.ReadAt(start, 0); err != nil && size > 0 {
		return h, 0, err
	}
	if is := otherFormat(start); is != "" {
		return h, 0, fmt.Errorf("%w: %s", ErrFormat, is)
	}
	if size <= lengthBytes {
		return h, 0, fmt.Errorf("%w: it is cut off after %d bytes", ErrFormat, size)
	}
	length := binary.LittleEndian.Uint64(start)
	switch {
	case length > maxHeaderBytes && start[lengthBytes] != '{': // a header may begin with padding too
		return h, 0, fmt.Errorf("%w: it begins with %q", ErrFormat, start[:lengthBytes+1])
	case length > maxHeaderBytes:
		return h, 0, fmt.Errorf("%w: its header claims %d bytes, and the limit is %d", ErrFormat, length, maxHeaderBytes)
	case int64(length) > size-lengthBytes:
		return h, 0, fmt.Errorf("%w: it is cut off within its header, after %d bytes", ErrFormat, size)
	}
	text := make([]byte, length)
	if _, err := file.ReadAt(text, lengthBytes); err != nil {
		return h, 0, err
	}
	dataStart = lengthBytes + int64(length)
	if h, err = parseHeader(text); err == nil {
		err = cmp.Or(h.checkSeal(text), h.checkLayout(size-dataStart))
	}
	if err != nil {
		return header{}, 0, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	h.checksum = checksum(text)
	return h, dataStart, nil
}

// parseHeader goes member by member, since the metadata is no entry. It takes most of the time of an
// Open, and the second version of the JSON package is twice as fast as the first.
func parseHeader(text []byte) (h header, err error) {
	errNotJSON := errors.New("its header is not JSON")
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	if first, err := decoder.ReadToken(); err != nil {
		return h, errNotJSON
	} else if first.Kind() != '{' {
		return h, errors.New("its header is not a JSON object")
	}
	h.Entries = slices.Grow(h.Entries, bytes.Count(text, []byte(`"data_offsets"`)))
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		name := token.String()
		switch {
		case err != nil:
		case name == metadataKey:
			err = jsonv2.UnmarshalDecode(decoder, &h.Metadata)
		default:
			h.Entries = append(h.Entries, entry{Name: name})
			e := &h.Entries[len(h.Entries)-1]
			if err = jsonv2.UnmarshalDecode(decoder, e); err == nil {
				err = e.check()
			}
		}
		if syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err); errors.Is(err, jsontext.ErrDuplicateName) {
			return h, fmt.Errorf("%q is listed twice", syntax.JSONPointer.LastToken())
		} else if isSyntax {
			return h, errNotJSON
		} else if err != nil {
			return h, fmt.Errorf("entry %q: %w", name, err)
		}
	}
	if string(bytes.Trim(text[decoder.InputOffset():], " \t\r\n")) != "}" {
		return h, errNotJSON
	}
	slices.SortFunc(h.Entries, func(a, b entry) int {
		return cmp.Or(slices.Compare(a.Offsets, b.Offsets), cmp.Compare(a.Name, b.Name))
	})
	return h, nil
}

func (e entry) check() error {
	if e.DType == "" || e.Shape == nil || len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return errors.New("it needs a dtype, a shape and two rising offsets")
	}
	if len(e.Shape) > maxDims {
		return fmt.Errorf("its shape may have at most %d dimensions", maxDims)
	}
	count, ok := checkedVolume(e.Shape)
	if !ok {
		return errors.New("its shape is negative or too large")
	}
	// An unknown dtype passes here, so that its entry can be listed and skipped.
	if size := elementBytes(e.DType); size > 0 && count*int64(size) != e.bytes() {
		return fmt.Errorf("its shape needs %d bytes, but its offsets span %d", count*int64(size), e.bytes())
	}
	return nil
}

func (h header) checkLayout(dataBytes int64) error {
	var end int64
	for _, e := range h.Entries {
		if e.Offsets[0] != end {
			return fmt.Errorf("entry %q starts at %d, but the one before it ends at %d", e.Name, e.Offsets[0], end)
		}
		end = e.Offsets[1]
	}
	switch {
	case dataBytes < end:
		return fmt.Errorf("it is cut off: the last %d bytes are missing", end-dataBytes)
	case dataBytes > end:
		return fmt.Errorf("%d bytes follow its last tensor", dataBytes-end)
	}
	return nil
}
