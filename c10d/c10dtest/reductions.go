package c10dtest

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func (s Suite) reductionCases() []testCase {
	cases := []testCase{
		{"reductions/ops", 1, s.everyOp},
		{"reductions/same-bits", 2, sameBitsOnAllRanks},
	}
	if !s.AnyOrder {
		cases = append(cases, testCase{"reductions/round-once", 3, roundOnce})
	}
	return append(cases, testCase{"reductions/nan", 2, nanWins})
}

var floatTypes = []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64}

func (m *member) reference(dtype tensor.DType, op c10d.ReduceOp, input func(rank int) []byte) []byte {
	inputs := make([][]byte, m.Size())
	for rank := range inputs {
		inputs[rank] = input(rank)
	}
	return scenario.Reduce(dtype, slices.Repeat([]c10d.ReduceOp{op}, m.Size()), inputs)
}

func (s Suite) everyOp(m *member) {
	for _, kind := range scenario.Reducing {
		for _, dtype := range scenario.DTypes {
			for _, op := range scenario.Ops {
				switch {
				case !scenario.Defined(op, dtype):
				case s.Lacks == nil || !s.Lacks(op, dtype):
					m.check(scenario.Scenario{Kind: kind, DType: dtype, Op: op, Len: 67})
				case kind == c10d.KindAllReduce:
					m.expectRefused(c10d.Call{Kind: kind, Dst: m.zeros(dtype, 1), Op: op})
				}
			}
		}
		// Long tensors take other algorithms, which must divide and weigh alike.
		for _, op := range []c10d.ReduceOp{c10d.Avg, c10d.PreMulSum(2)} {
			m.check(scenario.Scenario{Kind: kind, DType: tensor.BFloat16, Op: op, Len: 40_009})
		}
	}
}

// sameBitsOnAllRanks uses inputs whose sum depends on the order, even where that order is free.
func sameBitsOnAllRanks(m *member) {
	for _, dtype := range floatTypes {
		for _, n := range []int{5, 30_011} {
			x := m.buffer(dtype, scenario.Contiguous, scenario.Noise(dtype, n, uint64(m.Rank())))
			require.NoError(m, m.AllReduce(m.ctx, x.Tensor, c10d.Sum))
			ours := x.Read(m)
			require.NoError(m, m.Broadcast(m.ctx, x.Tensor, 0))
			x.Expect(m, ours, "rank 0's sum against this rank's")
		}
	}
}

// roundOnce adds ones to a number so large that each alone would be rounded away.
func roundOnce(m *member) {
	for _, c := range []struct {
		dtype tensor.DType
		large float64
	}{{tensor.BFloat16, 256}, {tensor.Float16, 2048}} {
		ours := 1.0
		if m.Rank() == 0 {
			ours = c.large
		}
		x := m.buffer(c.dtype, scenario.Contiguous, scenario.Floats(c.dtype, ours))
		require.NoError(m, m.AllReduce(m.ctx, x.Tensor, c10d.Sum))
		x.Expect(m, scenario.Floats(c.dtype, c.large+float64(m.last())), "the sum")
	}
}

// nanWins has each rank put a NaN in the element of its own number.
func nanWins(m *member) {
	for _, dtype := range floatTypes {
		for _, op := range []c10d.ReduceOp{c10d.Min, c10d.Max} {
			numbers := slices.Repeat([]float64{float64(m.Rank())}, m.Size())
			numbers[m.Rank()] = math.NaN()
			x := m.buffer(dtype, scenario.Contiguous, scenario.Floats(dtype, numbers...))
			require.NoError(m, m.AllReduce(m.ctx, x.Tensor, op))
			for i, got := range scenario.Numbers(dtype, x.Read(m)) {
				require.True(m, math.IsNaN(got), "%v of %v is %v, although rank %d gave a NaN", op, dtype, got, i)
			}
		}
	}
}
