package codec

import (
	"bytes"
	"encoding/gob"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	padded struct {
		Flag  bool
		Value float64
		small int16
	}
	record struct {
		Name   string
		Scores [][]float32
		Limit  *int
		Pair   [2]string
		Mark   struct{}
	}
	node struct {
		Value int
		Next  *node
	}
	secretive struct {
		Name   string
		hidden int
	}
)

// arrives checks that v has the form, and returns what it becomes.
func arrives[T any](t *testing.T, want form, v T) (got T) {
	t.Helper()
	c := For[T]()
	assert.Equal(t, want, c.form, c.Name)
	data, err := c.Encode(&v)
	require.NoError(t, err, c.Name)
	data = bytes.Clone(data)
	require.NoError(t, c.Decode(&got, data), c.Name)
	clear(data)
	assert.Equal(t, v, got)
	return got
}

func TestValuesArriveWhole(t *testing.T) {
	assert.True(t, math.Signbit(arrives(t, flatForm, math.Copysign(0, -1))))
	arrives(t, flatForm, padded{true, 1.5, 3})
	arrives(t, flatForm, [3]padded{2: {small: 1}})

	arrives(t, stringForm, "")
	arrives(t, stringForm, "text \xff")

	arrives(t, sliceForm, []int32(nil))
	arrives(t, sliceForm, []int32{})
	got := arrives(t, sliceForm, []padded{{Value: 1}, {small: 2}})
	assert.Equal(t, len(got), cap(got))

	arrives(t, packedForm, struct{}{})
	arrives(t, packedForm, make([]struct{}, 3))
	arrives(t, packedForm, []string{"a", "", "bc"})
	arrives(t, packedForm, record{})
	arrives(t, packedForm, []*record{nil, {Name: "n", Scores: [][]float32{nil, {}, {1, 2}}, Limit: new(0), Pair: [2]string{"x", "y"}}})

	arrives(t, gobForm, map[string]struct{}{"a": {}})
	arrives(t, gobForm, []any{1, "two", nil})
	arrives(t, gobForm, &node{1, &node{}})
	arrives(t, gobForm, (*node)(nil))
	arrives(t, gobForm, big.NewInt(7))
	arrives(t, gobForm, struct {
		When  time.Time
		Where netip.Addr
	}{time.Unix(5, 0).UTC(), netip.IPv6Loopback()})
}

func refusal[T any](v T) error {
	_, err := For[T]().Encode(&v)
	return err
}

func TestValuesThatWouldLoseSomethingAreRefused(t *testing.T) {
	gob.Register(secretive{})
	cycle := &node{}
	cycle.Next = cycle
	type optional struct {
		Labels map[string]string
		Limit  *int
	}
	type event struct {
		time.Time
		Name string
	}
	type locked struct {
		sync.Mutex
		Name string
	}
	for _, c := range []struct {
		err  error
		want string
	}{
		{refusal(secretive{"n", 1}), "field hidden of codec.secretive is unexported"},
		{refusal(map[int][]*secretive{}), "field hidden"},
		{refusal([]any{1, secretive{}}), "field hidden"},
		{refusal(map[string]padded{}), "field small"},
		{refusal(&locked{}), "in field Mutex"},
		{refusal(errors.New("text")), "unexported"},
		{refusal(struct{ Done chan int }{}), "in field Done"},
		{refusal(struct{ Call func() }{}), "a func() means nothing on another rank"},
		{refusal(optional{Limit: new(0)}), "field Limit of codec.optional points at a zero value"},
		{refusal(event{}), "from an embedded field"},
		{refusal(cycle), "refers to itself"},
		{refusal([]*node{nil}), "nil element"},
		{refusal(any(record{})), "not registered"},
	} {
		assert.ErrorContains(t, c.err, c.want)
	}
	arrives(t, gobForm, optional{Limit: new(1)})
}

func TestPaddingStaysInTheProcess(t *testing.T) {
	dirty := make([]padded, 3)
	memory := bytesAt(unsafe.Pointer(&dirty[0]), len(dirty)*int(unsafe.Sizeof(padded{})))
	copy(memory, bytes.Repeat([]byte{0xaa}, len(memory)))
	for i := range dirty {
		dirty[i].Flag, dirty[i].Value, dirty[i].small = false, 0, 0
	}
	data, err := For[[]padded]().Encode(&dirty)
	require.NoError(t, err)
	assert.Equal(t, make([]byte, len(memory)), data)
	assert.Contains(t, memory, byte(0xaa), "the caller's memory is only read")
}

func TestTypesOfOneNameOrLayoutHaveDifferentIDs(t *testing.T) {
	first := func() uint64 {
		type point struct{ X, Y int }
		return For[point]().ID
	}()
	type point struct{ Y, X int }
	assert.NotEqual(t, first, For[point]().ID)
	assert.NotEqual(t, For[int64]().ID, For[time.Duration]().ID)
	assert.NotEqual(t, For[string]().ID, For[[]byte]().ID)
}

func TestTruncatedDataIsAnError(t *testing.T) {
	v, c := record{Name: "name", Scores: [][]float32{{1}}, Limit: new(1)}, For[record]()
	data, err := c.Encode(&v)
	require.NoError(t, err)
	for n := range data {
		assert.ErrorIs(t, c.Decode(new(record), data[:n]), errLength, "%d bytes", n)
	}
	assert.ErrorIs(t, For[[]int32]().Decode(new([]int32), make([]byte, 5)), errLength)
	assert.ErrorIs(t, For[int32]().Decode(new(int32), make([]byte, 5)), errLength)
}

func TestBuffersAreAlignedAndNeverNil(t *testing.T) {
	for n := 0; n < 100_000; n += 1 + n/50 {
		b := Buffer(n)
		if address := uintptr(unsafe.Pointer(unsafe.SliceData(b))); len(b) != n || address == 0 || address%unsafe.Alignof(complex128(0)) != 0 {
			t.Fatalf("Buffer(%d) has %d bytes at %#x", n, len(b), address)
		}
	}
}
