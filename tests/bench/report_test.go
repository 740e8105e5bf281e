package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/bench"
)

func TestReportGivesMediansRatiosAndGeometricMeans(t *testing.T) {
	op, err := bench.ParseOp("all_reduce")
	require.NoError(t, err)
	ours := timings{name: "ours", bySize: map[int][]sample{
		8:       {{Micros: 9}, {Micros: 1}, {Micros: 0.5}},
		1 << 20: {{Micros: 100}, {Micros: 100, Allocs: 2}, {Micros: 700}},
	}}
	peer := timings{name: "peer", bySize: map[int][]sample{8: {{Micros: 1}, {Micros: 3}}, 1 << 20: {{Micros: 800}}}}

	table := report("Title", plan{op: op, ranks: 2, sizes: []int{8, 1 << 20}, rounds: 3}, []timings{ours, peer})

	assert.Contains(t, table, "Fewer than 5 rounds")
	assert.Contains(t, table, `|  | 8 B | 1 MiB | Geometric mean |
| --- | ---: | ---: | ---: |
| ours (µs) | 1.00 | 100 | 10.0 |
| peer (µs) | 2.00 | 800 | 40.0 |
| peer ÷ ours | 2.00 | 8.00 | 4.00 |
| ours allocations per call | 0 | 2 |  |
`)
}

func TestOutputMustTimeEverySize(t *testing.T) {
	text := []byte(`{"memory":"private","bytes":8,"us":0.2}` + "\n" + `{"memory":"shared","bytes":8,"us":0.1}` + "\n")

	samples, err := bareLoop.parse(text, []int{8})
	require.NoError(t, err)
	assert.Equal(t, []sample{{Bytes: 8, Micros: 0.2, Memory: "private"}}, samples)

	_, err = bareLoop.parse(text, []int{8, 16})
	assert.EqualError(t, err, "it timed sizes [8], not [8 16]")
	_, err = bareLoop.parse([]byte("Segmentation fault\n"), []int{8})
	assert.ErrorContains(t, err, "not a timing")
}
