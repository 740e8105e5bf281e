//go:build cgo && linux

package compat

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/tensor"
)

func TestACheckpointOfTheFirstReleaseLoads(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		weight, bias, step, mask := make([]float32, 6), make([]float64, 2), make([]int64, 1), make([]bool, 3)
		matrix, err := tensor.Of(weight).Reshape(2, 3)
		require.NoError(t, err)
		metadata, err := checkpoint.Load(t.Context(), g, "testdata/b59b818/model.safetensors", map[string]tensor.Tensor{
			"layer.weight": matrix, "layer.bias": tensor.Of(bias), "step": tensor.Of(step),
			"mask": tensor.Of(mask), "empty": tensor.Of([]uint8{}),
		})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"epochs": "3", "note": "größe"}, metadata)
		assert.Equal(t, []float32{0.5, -2, 3.25, 1e-3, 7, -0.125}, weight)
		assert.Equal(t, []float64{1.5, -2.5}, bias)
		assert.Equal(t, []int64{1 << 40}, step)
		assert.Equal(t, []bool{true, false, true}, mask)
	})
}

func TestFlightRecordsOfTheFirstReleaseAreRead(t *testing.T) {
	attempts, skipped, err := flight.Read("testdata/b59b818/traces")
	require.NoError(t, err)
	require.Empty(t, skipped)
	require.Len(t, attempts, 1)

	diagnosis := strings.Join(attempts[0].Diagnose(), "\n")
	for _, finding := range []string{
		`group "world", size 3, on shm`,
		"diverged at call 7, after call 6, Broadcast(2 x float32, root 0)",
		"rank 2: AllReduce(5 x float32, Sum)",
		"first error, on rank 0 in AllReduce: ranks disagree",
	} {
		assert.Contains(t, diagnosis, finding)
	}
	var timeline bytes.Buffer
	require.NoError(t, attempts[0].WriteTimeline(&timeline))
	assert.True(t, json.Valid(timeline.Bytes()))
	assert.Contains(t, timeline.String(), "Broadcast")
}

// Three ranks saved it, with the rows of "weight" divided among them.
func TestAShardedCheckpointOfVersion1Loads(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		column, step := make([]float32, 3), make([]int64, 1)
		box, err := tensor.Of(column).Reshape(3, 1)
		require.NoError(t, err)
		metadata, err := checkpoint.LoadSharded(t.Context(), g, "testdata/sharded-1", map[string]checkpoint.Shard{
			"weight": {Tensor: box, Shape: []int{3, 2}, Offset: []int{0, g.Rank()}}, "step": {Tensor: tensor.Of(step)},
		})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"note": "größe"}, metadata)
		assert.Equal(t, [][]float32{{0, 10, 20}, {0.5, 10.5, 20.5}}[g.Rank()], column)
		assert.Equal(t, []int64{1 << 40}, step)
	})
}
