package ddp

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
)

func TestSamplerDealsEveryRow(t *testing.T) {
	for remainder, want := range map[Remainder]struct {
		counts   []int
		distinct int
	}{Pad: {[]int{34, 34, 34}, 100}, Drop: {[]int{33, 33, 33}, 99}, Exact: {[]int{34, 33, 33}, 100}} {
		var all, counts []int
		for rank := range 3 {
			rows := must(Sampler{Rows: 100, Rank: rank, Size: 3, Shuffle: true, Remainder: remainder}.Indices(4))
			all, counts = append(all, rows...), append(counts, len(rows))
		}
		slices.Sort(all)
		assert.Equal(t, want.counts, counts)
		assert.Len(t, slices.Compact(all), want.distinct)
	}
}

func TestSamplerOrderDependsOnSeedAndEpoch(t *testing.T) {
	order := func(seed uint64, epoch int) []int {
		return must(Sampler{Rows: 50, Size: 1, Shuffle: true, Seed: seed}.Indices(epoch))
	}
	assert.Equal(t, order(1, 2), order(1, 2))
	for _, other := range [][]int{order(1, 3), order(2, 2), order(2, 1)} {
		assert.NotEqual(t, order(1, 2), other)
	}
}

func TestSamplerRefusals(t *testing.T) {
	for _, s := range []Sampler{{Rows: 1}, {Rows: -1, Size: 1}, {Rank: 2, Size: 2}, {Rank: -1, Size: 2}, {Size: 1, Remainder: 3}} {
		_, err := s.Indices(0)
		assert.ErrorIs(t, err, c10d.ErrInvalid, "%+v", s)
	}
}
