package flight

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRingKeepsTheLastCallsAndTheUnfinished(t *testing.T) {
	var r Ring
	assert.Empty(t, r.Entries())
	r.Begin(1)
	for sequence := uint32(2); sequence <= 3*Capacity; sequence++ {
		r.Begin(sequence)
		r.End(sequence, nil)
	}
	entries := r.Entries()
	require.Len(t, entries, Capacity+1)
	assert.Equal(t, []*Entry{&entries[0]}, r.Unfinished())
	assert.EqualValues(t, 1, entries[0].Sequence)
	assert.EqualValues(t, 2*Capacity+1, entries[1].Sequence)
	assert.EqualValues(t, 3*Capacity, entries[Capacity].Sequence)

	assert.True(t, r.End(1, nil).Finished)
	assert.Empty(t, r.Unfinished())
	assert.Equal(t, entries[1:], r.Entries())
}

func TestRingKeepsTheOrderWhenSequencesWrap(t *testing.T) {
	var r Ring
	want := []uint32{math.MaxUint32 - 1, math.MaxUint32, 1, 2}
	for _, sequence := range want {
		r.Begin(sequence)
	}
	var got []uint32
	for _, e := range r.Entries() {
		got = append(got, e.Sequence)
	}
	assert.Equal(t, want, got)
}

func TestRingTimesOneOfTheCallsThatFollowClosely(t *testing.T) {
	var r Ring
	lastTimed := -Resolution
	for sequence := uint32(1); sequence <= 10*Capacity; sequence++ {
		r.Begin(sequence)
		e := r.End(sequence, nil)
		due := e.Start-lastTimed >= Resolution
		if due != (e.End != 0) { // testify would take so long that all calls were due
			require.Failf(t, "a call is timed out of turn", "%+v follows one at %v", e, lastTimed)
		}
		if due {
			lastTimed = e.Start
		}
	}
}

func BenchmarkRing(b *testing.B) {
	var r Ring
	for sequence := uint32(1); b.Loop(); sequence++ {
		r.Begin(sequence)
		r.End(sequence, nil)
	}
}

func BenchmarkNow(b *testing.B) {
	for b.Loop() {
		Now()
	}
}
