package safetensors

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
)

func encoded(header string, data ...byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func parse(data []byte) (header, int64, error) {
	return readHeader(bytes.NewReader(data), int64(len(data)))
}

func oneByte(shape, offsets string) string {
	return `"a":{"dtype":"U8","shape":` + shape + `,"data_offsets":` + offsets + "}"
}

var (
	goodFile = encoded(`{"__metadata__":{"k":"v"},`+oneByte("[2]", "[1,3]")+
		`,"b":{"dtype":"F8_E5M2","shape":[],"data_offsets":[0,1]}}  `, 1, 2, 3)

	badFiles = map[string][]byte{
		"the limit is 100000000":      []byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
		"is not JSON":                 encoded("{" + strings.Repeat(`"a":{`, 100)),
		"its header is not JSON":      encoded("{} {}"),
		"not a JSON object":           encoded(" []"),
		"unmarshal JSON number":       encoded(`{"__metadata__":{"k":1}}`),
		"listed twice":                encoded("{"+oneByte("[1]", "[0,1]")+","+oneByte("[1]", "[1,2]")+"}", 1, 2),
		"needs a dtype":               encoded(`{"a":null}`),
		"two rising offsets":          encoded("{"+oneByte("[1]", "[1,0]")+"}", 1),
		"negative":                    encoded("{"+oneByte("[-1,-1]", "[0,1]")+"}", 1),
		"too large":                   encoded("{" + oneByte("[4294967296,4294967296]", "[0,0]") + "}"),
		"at most 64 dimensions":       encoded("{"+oneByte("[1"+strings.Repeat(",1", 64)+"]", "[0,1]")+"}", 1),
		"needs 2 bytes":               encoded("{"+oneByte("[2]", "[0,1]")+"}", 1),
		"starts at 1":                 encoded("{"+oneByte("[1]", "[1,2]")+"}", 1, 2),
		"1 bytes follow":              encoded("{"+oneByte("[1]", "[0,1]")+"}", 1, 2),
		"999999999 bytes are missing": encoded("{"+oneByte("[1000000000]", "[0,1000000000]")+"}", 1),
	}
)

func TestBadHeaders(t *testing.T) {
	for want, content := range badFiles {
		_, _, err := parse(content)
		assert.ErrorIs(t, err, ErrFormat)
		assert.ErrorContains(t, err, want)
	}
}

func TestAHeaderMayBePaddedAtItsStart(t *testing.T) {
	h, _, err := parse(encoded("\t\n {"+oneByte("[1]", "[0,1]")+"}", 1))
	require.NoError(t, err)
	assert.Len(t, h.Entries, 1)
}

func TestEveryCutIsNoticed(t *testing.T) {
	_, _, err := parse(goodFile)
	require.NoError(t, err)
	for n := range goodFile {
		_, _, err := parse(goodFile[:n])
		assert.ErrorContains(t, err, "cut off")
	}
}

// FuzzHeader checks that what is accepted lies within the file, and reads the same once rewritten.
func FuzzHeader(f *testing.F) {
	f.Add(goodFile)
	for _, content := range badFiles {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		h, start, err := parse(content)
		if err != nil {
			require.ErrorIs(t, err, ErrFormat)
			return
		}
		for _, e := range h.Entries {
			require.LessOrEqual(t, start+e.Offsets[1], int64(len(content)))
		}
		again, _, err := parse(append(must(h.encode()), content[start:]...))
		require.NoError(t, err)
		require.Equal(t, h.Entries, again.Entries)
	})
}

func TestAHeaderOverTheLimitIsNotWritten(t *testing.T) {
	// JSON takes six bytes for each of these.
	_, err := newContents(nil, map[string]string{"k": strings.Repeat("<", maxHeaderBytes/6+1)}, nil, maxHeaderBytes)
	assert.ErrorIs(t, err, fault.ErrInvalid)
	assert.ErrorContains(t, err, "the limit is 100000000")
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
