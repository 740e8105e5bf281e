package integration_test

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// readOracle reads what PyTorch computed; tests/oracle has the generator and describes the records.
func readOracle[Record any](t *testing.T, name string) []Record {
	path, dir := filepath.Join("../testdata/oracle", name+".gz"), os.Getenv("C10D_ORACLE_DIR")
	if dir != "" {
		path = filepath.Join(dir, name)
	}
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var r io.Reader = file
	if dir == "" {
		r, err = gzip.NewReader(file)
		require.NoError(t, err)
	}
	var records []Record
	for lines := json.NewDecoder(r); lines.More(); {
		var record Record
		require.NoError(t, lines.Decode(&record))
		records = append(records, record)
	}
	require.NotEmpty(t, records)
	return records
}

var oracleDTypes = map[string]tensor.DType{
	"f16": tensor.Float16, "bf16": tensor.BFloat16, "f32": tensor.Float32, "f64": tensor.Float64,
	"i8": tensor.Int8, "u8": tensor.Uint8, "i32": tensor.Int32, "i64": tensor.Int64,
	"bool": tensor.Bool, "complex64": tensor.Complex64,
}

var oracleOps = map[string]c10d.ReduceOp{
	"": c10d.Sum, "SUM": c10d.Sum, "AVG": c10d.Avg, "PRODUCT": c10d.Product, "MIN": c10d.Min, "MAX": c10d.Max,
	"BAND": c10d.BitAnd, "BOR": c10d.BitOr, "BXOR": c10d.BitXor,
}

// oracleKinds has every method that can stand for each of PyTorch's functions.
var oracleKinds = map[string][]c10d.Kind{
	"broadcast":              {c10d.KindBroadcast, c10d.KindBroadcastCoalesced},
	"all_reduce":             {c10d.KindAllReduce, c10d.KindAllReduceCoalesced},
	"reduce":                 {c10d.KindReduce},
	"all_gather":             {c10d.KindAllGatherList},
	"all_gather_into_tensor": {c10d.KindAllGather},
	"gather":                 {c10d.KindGather, c10d.KindGatherList},
	"scatter":                {c10d.KindScatter, c10d.KindScatterList},
	"reduce_scatter":         {c10d.KindReduceScatterList},
	"reduce_scatter_tensor":  {c10d.KindReduceScatter},
	"all_to_all_single":      {c10d.KindAllToAll, c10d.KindAllToAllList},
}

func lookUp[V any](t testing.TB, table map[string]V, name string) V {
	value, ok := table[name]
	require.True(t, ok, "the oracle uses the unknown name %q", name)
	return value
}

type collectiveRecord struct {
	Collective, DType, Op string
	World, Root, N        int
	Splits                [][]int
	Inputs, Outputs       [][]json.Number // by rank
	Errors                []string
}

func TestOracleCollectives(t *testing.T) {
	runsEverywhere(t)
	byWorld := map[int][]collectiveRecord{}
	for _, record := range readOracle[collectiveRecord](t, "collectives.jsonl") {
		byWorld[record.World] = append(byWorld[record.World], record)
	}
	onEach(t, func(t *testing.T, p platform) {
		for _, world := range slices.Sorted(maps.Keys(byWorld)) {
			t.Run(fmt.Sprint("ranks=", world), func(t *testing.T) {
				t.Logf("%d records", len(byWorld[world]))
				p.run(t, world, func(t testing.TB, g *c10d.Group) {
					for _, record := range byWorld[world] {
						for _, kind := range lookUp(t, oracleKinds, record.Collective) {
							if kind != c10d.KindAllToAll || record.Splits == nil {
								record.replay(t, g, kind, p.device(g))
							}
						}
					}
				})
			})
		}
	})
}

func (p platform) device(g *c10d.Group) tensor.Device {
	if p.suite.Device == nil {
		return tensor.CPU
	}
	return p.suite.Device(g.Rank())
}

func (r collectiveRecord) replay(t testing.TB, g *c10d.Group, kind c10d.Kind, device tensor.Device) {
	rank, dtype := g.Rank(), lookUp(t, oracleDTypes, r.DType)
	input := encodeNumbers(t, dtype, r.Inputs[rank])
	src := scenario.NewBuffer(t, device, dtype, scenario.Contiguous, input, 1)
	call := c10d.Call{Kind: kind, Dst: src.Tensor, Op: lookUp(t, oracleOps, r.Op), Root: r.Root, BufferBytes: 24}
	call.DstList = []tensor.Tensor{src.Tensor}
	if r.Errors != nil {
		require.ErrorIs(t, scenario.Run(t.Context(), g, call), c10d.ErrInvalid, "%v of %+v", kind, r)
		return
	}

	dst, want := src, encodeNumbers(t, dtype, r.Outputs[rank])
	if !slices.Contains([]string{"broadcast", "all_reduce", "reduce"}, r.Collective) {
		dst = scenario.NewBuffer(t, device, dtype, scenario.Contiguous, scenario.Noise(dtype, len(want)/dtype.Size(), 1), 1)
		call.Dst, call.DstList = dst.Tensor, r.parts(t, dst.Tensor, func(peer int) int { return r.Splits[peer][rank] })
		call.Src, call.SrcList = src.Tensor, r.parts(t, src.Tensor, func(peer int) int { return r.Splits[rank][peer] })
	} else if r.Outputs[rank] == nil {
		want = input // PyTorch leaves this undefined
	}
	require.NoError(t, scenario.Run(t.Context(), g, call), "%v of %+v", kind, r)
	if got := dst.Read(t); dtype.IsFloat() || dtype.IsComplex() {
		// As numbers, because the records do not keep the sign of a zero.
		require.Equal(t, scenario.Numbers(dtype, want), scenario.Numbers(dtype, got), "%v of %+v", kind, r)
	} else {
		dst.Expect(t, want, r)
	}
	require.NoError(t, errors.Join(dst.Free(), src.Free()))
}

// parts cuts a tensor for a List form, or returns nil if it has no part for each rank.
func (r collectiveRecord) parts(t testing.TB, whole tensor.Tensor, split func(peer int) int) []tensor.Tensor {
	lengths := slices.Repeat([]int{r.N}, r.World)
	if r.Splits != nil {
		for peer := range lengths {
			lengths[peer] = split(peer)
		}
	} else if whole.Len() != r.N*r.World {
		return nil
	}
	parts, err := whole.Split(lengths...)
	require.NoError(t, err)
	return parts
}

func encodeNumbers(t testing.TB, dtype tensor.DType, numbers []json.Number) []byte {
	var data []byte
	for _, number := range numbers {
		if dtype.IsFloat() || dtype.IsComplex() {
			x, err := number.Float64()
			require.NoError(t, err)
			data = append(data, scenario.Floats(dtype, x)...)
		} else {
			x, err := number.Int64()
			require.NoError(t, err)
			data = append(data, scenario.Bytes([]int64{x})[:dtype.Size()]...) // little-endian
		}
	}
	return data
}
