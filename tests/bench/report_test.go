package main

import (
	"encoding/xml"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func example() table {
	ours := contender{name: "ours"}
	peers := []contender{{name: "quick", isLibrary: true}, {name: "<slow>", isLibrary: true}}
	speedup := ratio{peers, ours, 0}
	tables, _ := enter([]comparison{{
		title: "Title", sizes: []int{8, mib}, contenders: append([]contender{ours}, peers...),
		targets: []target{
			speedup.meanAtLeast(3), speedup.eachAtLeast(3),
			ratio{[]contender{ours}, peers[0], 16 * mib}.eachAtMost(1),
			most("allocations", ours, func(s sample) float64 { return s.Allocs }, 0),
		},
	}}, true)
	t := tables[0]
	t.entries["ours"].samples = map[int][]sample{
		8:   {{Micros: 9}, {Micros: 1}, {Micros: 0.5}},
		mib: {{Micros: 100}, {Micros: 100, Allocs: 2}, {Micros: 700}},
	}
	t.entries["quick"].samples = map[int][]sample{8: {{Micros: 1}, {Micros: 3}}, mib: {{Micros: 9000}}}
	t.entries["<slow>"].samples = map[int][]sample{8: {{Micros: 500}}, mib: {{Micros: 800}}}
	return t
}

func TestReportGivesMediansAndRatiosToTheFastestPeer(t *testing.T) {
	assert.Contains(t, report(example()), `|  | 8 B | 1 MiB |
| --- | ---: | ---: |
| ours (µs) | 1.00 | 100 |
| quick (µs) | 2.00 | 9000 |
| <slow> (µs) | 500 | 800 |
| fastest peer ÷ ours | 2.00 | 8.00 |
| ours ÷ quick | – | – |
`)
}

func TestSummaryJudgesEachTarget(t *testing.T) {
	text := summary(example().findings(), 3)
	assert.Contains(t, text, "Fewer than 5 rounds")
	assert.Contains(t, text, `| Title | fastest peer ÷ ours, geometric mean | 4.00 | ≥ 3 | met |
| Title | fastest peer ÷ ours, lowest | 2.00 | ≥ 3 | **missed** |
| Title | ours ÷ quick, highest from 16 MiB | – | ≤ 1 | not measured |
| Title | allocations | 2.00 | ≤ 0 | **missed** |
`)
}

func TestAnOutclassedLibraryIsExcusedFromSmallSizes(t *testing.T) {
	table := example()
	table.excuseOutclassed()
	assert.Equal(t, []int{mib}, table.entries["<slow>"].sizes)
	assert.Equal(t, []int{8, mib}, table.entries["quick"].sizes)
}

func TestChartHasABarForEachCall(t *testing.T) {
	var svg struct {
		Bars  []struct{} `xml:"path"`
		Texts []string   `xml:"text"`
	}
	table := pairedExample(t, func(int) bool { return false })
	table.rows[0].title = "<`first`>"
	require.NoError(t, xml.Unmarshal([]byte(chart(table)), &svg))
	assert.Len(t, svg.Bars, len(table.rows))
	assert.Subset(t, svg.Texts, []string{"<first>", "MPI", formatNumber(table.rows[0].mean(anywhere, overOurs))})
}

func chosen(t *testing.T, seed uint64, names ...string) options {
	o := options{seed: seed}
	require.NoError(t, o.choose(names))
	return o
}

func TestComparisonsAreChosenByNameAndShareEntries(t *testing.T) {
	o := chosen(t, 0, "gloo", "all-reduce-memory")
	assert.Empty(t, o.pairings)
	tables, _ := enter(o.comparisons, true)
	require.Len(t, tables, 2)
	assert.Same(t, tables[0].entries["PyTorch"], tables[1].entries["PyTorch"])

	assert.ErrorContains(t, o.choose([]string{"glue"}), `unknown comparison "glue"`)
}

func TestSizesFitTheCallAndLeaveABarrierAlone(t *testing.T) {
	o := chosen(t, 1, "barrier", "all-gather", "ranks-4")
	o.resize([]int{1004})
	assert.Equal(t, []int{1004}, o.comparisons[0].sizes)
	assert.Equal(t, []string{"all_gather=1000", "barrier=4"}, o.pairings[0].cases())
}

func TestOutputMustTimeEverySize(t *testing.T) {
	text := []byte(`{"memory":"private","bytes":8,"us":0.2}` + "\n" + `{"memory":"shared","bytes":8,"us":0.1}` + "\n")
	loop := bareLoop("private")

	samples, err := loop.parse(text, []int{8})
	require.NoError(t, err)
	assert.Equal(t, []sample{{Bytes: 8, Micros: 0.2, Memory: "private"}}, samples)

	_, err = loop.parse(text, []int{8, 16})
	assert.EqualError(t, err, "it timed sizes [8], not [8 16]")
	_, err = loop.parse([]byte("Segmentation fault\n"), []int{8})
	assert.ErrorContains(t, err, "not a timing")
}

func TestTheSeedDecidesTheOddSizes(t *testing.T) {
	cases := func(seed uint64, name string) []string { return chosen(t, seed, name).pairings[0].cases() }
	assert.Len(t, cases(1, everyCall), 13)
	assert.Len(t, cases(1, network), 11)
	assert.Subset(t, cases(1, everyCall), cases(1, "reduce"))
	assert.NotEqual(t, cases(1, "reduce"), cases(2, "reduce"))
	sizes := chosen(t, 1, "reduce").pairings[0].rows[0].sizes
	assert.Len(t, slices.DeleteFunc(sizes, isPowerOfTwo), drawnSizes)
}

func TestASweepReportsOnlyTheStepsThatLast(t *testing.T) {
	first := true
	steps, err := findSteps([]int{10, 11, 12, 13, 14}, func(sizes []int) (times []float64, _ error) {
		for _, size := range sizes {
			times = append(times, map[int]float64{10: 1, 11: 1, 12: 1.2, 13: 2.4, 14: 2.5}[size])
		}
		if first {
			times[0], first = 9, false
		}
		return times, nil
	})
	require.NoError(t, err)
	assert.Equal(t, []step{{12, 13, 2}}, steps)
}
