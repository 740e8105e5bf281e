package integration_test

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

type bucketRecord struct {
	DTypes                  []string
	Numels, Devices, Limits []int
	Buckets                 [][]int
}

func TestOracleBuckets(t *testing.T) {
	var unread complex128 // bucketing looks at no element
	for _, r := range readOracle[bucketRecord](t, "buckets.jsonl") {
		ts := make([]tensor.Tensor, len(r.Numels))
		for i := range ts {
			device := []tensor.Device{tensor.CPU, tensor.Virtual(0)}[r.Devices[i]]
			var err error
			ts[i], err = tensor.Wrap(unsafe.Pointer(&unread), device, lookUp(t, oracleDTypes, r.DTypes[i]), r.Numels[i:i+1], nil)
			require.NoError(t, err)
		}
		got, err := tensorutil.AssignBuckets(ts, r.Limits...)
		require.NoError(t, err)
		require.Equal(t, r.Buckets, got, "%+v", r)
	}
}

func TestOracleBucketsAsBroadcasts(t *testing.T) {
	records := readOracle[bucketRecord](t, "buckets.jsonl")
	onEach(t, func(t *testing.T, p platform) {
		p.run(t, 2, func(t testing.TB, g *c10d.Group) {
			for n, r := range records {
				r.broadcast(t, g, n%g.Size(), p.device(g))
			}
		})
	})
}

func (r bucketRecord) broadcast(t testing.TB, g *c10d.Group, root int, device tensor.Device) {
	buffers, ts := make([]*scenario.Buffer, len(r.Numels)), make([]tensor.Tensor, len(r.Numels))
	input := func(rank, i int) []byte {
		return scenario.Noise(lookUp(t, oracleDTypes, r.DTypes[i]), r.Numels[i], uint64(rank<<8+i))
	}
	for i := range ts {
		buffers[i] = scenario.NewBuffer(t, device, oracleDTypes[r.DTypes[i]], scenario.Contiguous, input(g.Rank(), i), 1)
		ts[i] = buffers[i].Tensor
	}
	require.NoError(t, g.BroadcastCoalesced(t.Context(), ts, root, r.Limits[0]), "%+v", r)
	for i, b := range buffers {
		b.Expect(t, input(root, i), r)
		require.NoError(t, b.Free())
	}
}
