package ddp

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestSamplerResumesOnAnyNumberOfRanks(t *testing.T) {
	order := must(Sampler{Rows: 100, Size: 1, Shuffle: true, Seed: 3}.Indices(2))
	for size := 1; size <= 9; size++ {
		var rest []int
		batches := make([][]int, 10) // of 7 rows, and the last of 2
		for rank := range size {
			s := Sampler{Rows: 100, Rank: rank, Size: size, Shuffle: true, Seed: 3, From: 35}
			for i, share := range must(s.Batches(2, 7)) {
				batches[i] = append(batches[i], share...)
			}
			s.Remainder = Exact
			rest = append(rest, must(s.Indices(2))...)
		}
		assert.ElementsMatch(t, order[35:], rest)
		for i, want := range slices.Collect(slices.Chunk(order[35:], 7)) {
			assert.ElementsMatch(t, want, batches[i])
		}
	}
	assert.Empty(t, must(Sampler{Rows: 5, Size: 2, From: 5}.Batches(0, 2)))
	_, err := Sampler{Rows: 5, Size: 2}.Batches(0, 0)
	assert.ErrorIs(t, err, c10d.ErrInvalid)
}

func TestSamplerResumesAfterEveryBatch(t *testing.T) {
	for _, rows := range []int{1, 7, 25, 32, 99, 100, 1000} {
		s := Sampler{Rows: 100, Rank: 1, Size: 2, Shuffle: true}
		all := must(s.Batches(0, rows))
		for steps := range len(all) + 1 {
			s.From = steps * rows
			rest, err := s.Batches(0, rows)
			require.NoError(t, err)
			assert.True(t, slices.EqualFunc(all[steps:], rest, slices.Equal), "%d batches of %d", steps, rows)
		}
		s.From += rows
		_, err := s.Batches(0, rows)
		assert.ErrorIs(t, err, c10d.ErrInvalid, "one batch of %d too many", rows)
	}
}

// The caller cuts its indices into batches, so From counts the padding and what a short batch lacks.
func TestSamplerResumesAfterTheLastIndex(t *testing.T) {
	for _, c := range []struct{ rows, size, batch int }{{100, 3, 1}, {100, 3, 8}, {100, 2, 32}, {3, 8, 1}} {
		for _, remainder := range []Remainder{Pad, Drop, Exact} {
			s := Sampler{Rows: c.rows, Size: c.size, Shuffle: true, Remainder: remainder}
			steps := (len(must(s.Indices(0))) + c.batch - 1) / c.batch
			s.From = steps * c.batch * c.size
			for s.Rank = range c.size {
				rest, err := s.Indices(0)
				require.NoError(t, err)
				assert.Empty(t, rest, "%+v", s)
			}
		}
	}
}

func TestSamplerRefusesAFromOutsideTheEpoch(t *testing.T) {
	for from, want := range map[int]string{-1: "From is -1", 200: "count from the start of this epoch", math.MaxInt: "100 Rows"} {
		s := Sampler{Rows: 100, Size: 2, From: from}
		_, indicesErr := s.Indices(0)
		_, batchesErr := s.Batches(0, 32)
		for _, err := range []error{indicesErr, batchesErr} {
			assert.ErrorIs(t, err, c10d.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
	}
}
