package checkpoint

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func file(header string, data ...byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func parse(content []byte) (header, int64, error) {
	return readHeader(bytes.NewReader(content), int64(len(content)))
}

func oneByte(shape, offsets string) string {
	return `"a":{"dtype":"U8","shape":` + shape + `,"data_offsets":` + offsets + "}"
}

var (
	goodFile = file(`{"__metadata__":{"k":"v"},`+oneByte("[2]", "[1,3]")+
		`,"b":{"dtype":"F8_E5M2","shape":[],"data_offsets":[0,1]}}  `, 1, 2, 3)

	badFiles = map[string][]byte{
		"the limit is 16777216":       []byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
		"is not JSON":                 file("{" + strings.Repeat(`"a":{`, 100)),
		"its header is not JSON":      file("{} {}"),
		"not a JSON object":           file(" []"),
		"cannot unmarshal number":     file(`{"__metadata__":{"k":1}}`),
		"listed twice":                file("{"+oneByte("[1]", "[0,1]")+","+oneByte("[1]", "[1,2]")+"}", 1, 2),
		"needs a dtype":               file(`{"a":null}`),
		"two rising offsets":          file("{"+oneByte("[1]", "[1,0]")+"}", 1),
		"negative":                    file("{"+oneByte("[-1,-1]", "[0,1]")+"}", 1),
		"too large":                   file("{" + oneByte("[4294967296,4294967296]", "[0,0]") + "}"),
		"needs 2 bytes":               file("{"+oneByte("[2]", "[0,1]")+"}", 1),
		"starts at 1":                 file("{"+oneByte("[1]", "[1,2]")+"}", 1, 2),
		"1 bytes follow":              file("{"+oneByte("[1]", "[0,1]")+"}", 1, 2),
		"999999999 bytes are missing": file("{"+oneByte("[1000000000]", "[0,1000000000]")+"}", 1),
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
	h, _, err := parse(file("\t\n {"+oneByte("[1]", "[0,1]")+"}", 1))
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
