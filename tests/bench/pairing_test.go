package main

import (
	"bytes"
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pairedExample has two libraries. The first is the faster at 8 bytes, and the second at 1 KiB.
// Against the faster, we are twice as fast on near cores at 8 bytes, and four times as fast on far ones.
func pairedExample(t *testing.T, disturbed func(size int) bool) pairedTable {
	c := call{"reduce", "Reduce", 3}
	table := pairedTable{pairing{
		title: "Title", libraries: []mpiLibrary{{name: "first"}, {name: "second"}}, calls: []call{c}, yardstick: "loop",
		bounds: []bound{meanOfCalls(8), lowestSize("from 1 KiB", kib, math.MaxInt, 20), lowestSize("below", 0, kib, 1)},
	}, []*row{{call: c, sizes: []int{8, kib}}}}
	for _, micros := range []map[int]float64{{8: 4, kib: 50}, {8: 40, kib: 16}} {
		var text bytes.Buffer
		for size, mpi := range micros {
			for i := range 7 {
				each := turn{Op: c.op, Bytes: size, Line: 0.25, MPI: mpi, Ours: 1, Yardstick: 0.5}
				if disturbed(size) {
					each.Intrusion = 0.5
				}
				if i < 3 {
					each.Line, each.Ours = 0.05, 2
				}
				require.NoError(t, json.NewEncoder(&text).Encode(each))
			}
		}
		require.NoError(t, table.add(text.Bytes(), 7))
	}
	return table
}

func TestAPairingIsJudgedAgainstTheFastestLibraryInEachPlacement(t *testing.T) {
	table := pairedExample(t, func(int) bool { return false })
	assert.Contains(t, summary(table.findings(), minRounds), `| Title | geometric mean of all 1 calls | 8.00 | ≥ 8 | `)
	assert.Contains(t, summary(table.findings(), minRounds), `| Title | worst size from 1 KiB: reduce at 1024 B | 16.0 | ≥ 20 | **missed** |
| Title | worst size below: reduce at 8 B | 4.00 | ≥ 1 | met |
| Title | Reduce | 8.00 | ≥ 3 | met |
`)
	assert.Contains(t, table.report(), "12 turns found the cores near, passing a cache line in 0.05 µs, and 16 far, in 0.25 µs. 0 are left out")
	assert.Contains(t, table.report(), "| Reduce | 8.00 | 4.00 | 8.00 | 16.0 | 16.0 | 16.0 |\n")
	assert.Contains(t, table.report(), "| fastest MPI ÷ goc10d | 4.00 | 16.0 |\n| on near cores | 2.00 | 8.00 |\n")
}

func TestDisturbedTurnsAndMissingCallsMeetNoTarget(t *testing.T) {
	verdicts := func(table pairedTable) (all []string) {
		for _, f := range table.findings() {
			all = append(all, f.verdict())
		}
		return all
	}
	table := pairedExample(t, func(size int) bool { return size == kib })
	assert.Equal(t, []string{"not measured", "not measured", "met", "not measured"}, verdicts(table))
	assert.Contains(t, table.report(), "14 are left out")

	table = pairedExample(t, func(int) bool { return false })
	table.calls = append(table.calls, barrier)
	assert.Equal(t, []string{"not measured", "**missed**", "met", "met"}, verdicts(table))
}

func TestPairedOutputMustHaveEveryTurn(t *testing.T) {
	table := pairedTable{rows: []*row{{call: barrier, sizes: []int{4}}}}
	assert.EqualError(t, table.add([]byte(`{"Op":"barrier","Bytes":4,"MPI":1,"Ours":1}`), 3), "it took 1 turns of barrier at 4 bytes, not 3")
	assert.ErrorContains(t, table.add([]byte("Segmentation fault\n"), 3), "not a turn")
}
