package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestBenchPrintsOneJSONLinePerSize(t *testing.T) {
	for _, backend := range []string{"shm", "threaded"} {
		got := proctest.Run(t, command("bench --json -n 3 --op all-gather --dtype int16 --sizes 6,1KiB --backend", backend))
		require.Zero(t, got.Code, got.Stderr)
		require.Len(t, lines(got.Stdout), 2)
		for i, bytes := range []float64{6, 1020} {
			var record map[string]any
			require.NoError(t, json.Unmarshal([]byte(lines(got.Stdout)[i]), &record))
			assert.Subset(t, record, map[string]any{
				"op": "all_gather", "ranks": 3.0, "bytes": bytes, "count": bytes / 2,
				"backend": backend, "dtype": "int16", "wrong": 0.0,
			})
			assert.Positive(t, record["us"])
			assert.Contains(t, record, "allocs")
		}
	}
}

func TestBenchPrintsATable(t *testing.T) {
	got := proctest.Run(t, command("bench --sizes 1k"))
	require.Zero(t, got.Code, got.Stderr)
	table := lines(got.Stdout)
	require.Len(t, table, 4)
	assert.Equal(t, strings.Fields("# size count type redop time algbw busbw #wrong allocs"), strings.Fields(table[1]))
	assert.Regexp(t, `^ +1024 +256 +float32 +sum( +\d+\.\d\d){3} +0 +\d+$`, table[3])
}

func TestBenchRunsOnDevices(t *testing.T) {
	got := proctest.Run(t, command("bench --op reduce_scatter --sizes 64k --device virtual"))
	require.Zero(t, got.Code, got.Stderr)
	assert.Contains(t, got.Stdout, "device: virtual")

	got = proctest.Run(t, command("bench --sizes 8 --device virtual:99"))
	assert.NotZero(t, got.Code)
	assert.Contains(t, got.Stderr, "there is no virtual:99")
}
