//go:build interop

package interop

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// rulesByName are those of optim.py.
var rulesByName = map[string]optim.Rule{
	"head": optim.AdamW{LR: 1e-4},
	"bias": optim.SGD{LR: 1e-2, Momentum: 0.9},
	"embedding": optim.Elementwise{LR: 3e-4, WeightDecay: 0.5, State: []string{"exp_avg"}, Update: func(e optim.Elements) {
		for i, grad := range e.Grad {
			e.Value[i] -= math.Copysign(e.LR, 0.9*e.State[0][i]+0.1*grad)
			e.State[0][i] += 0.01 * (grad - e.State[0][i])
		}
	}},
}

func TestOracleMasterWeightsAndRulesByName(t *testing.T) {
	for dtype, epsilon := range map[tensor.DType]float64{tensor.Float32: 0, tensor.BFloat16: 1.0 / 256, tensor.Float16: 1.0 / 2048} {
		var run struct {
			Names []string
			Init  [][]float64
			Steps []struct {
				LR, Norm       float64
				Grads, Masters [][]float64
			}
		}
		out, err := command(testContext(t), t, "python", "optim.py", dtype.String()).Output()
		require.NoError(t, errors.Join(err, json.Unmarshal(out, &run)))
		require.NotEmpty(t, run.Steps)
		spec := shardtest.Spec{DType: dtype, Names: run.Names, Init: run.Init, Rule: optim.AdamW{LR: 1e-3, WeightDecay: 0.1},
			Config: fsdp.Config{MaxNorm: 12, RuleFor: func(name string) optim.Rule { return rulesByName[name] }}}
		for _, values := range run.Init {
			spec.Shapes = append(spec.Shapes, []int{len(values)})
		}
		for _, way := range []shardtest.Way{shardtest.DDP, shardtest.Wrap, shardtest.New} {
			c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
				x := shardtest.Start(t, g, way, spec)
				for _, step := range run.Steps {
					require.NoError(t, errors.Join(x.SetLR(step.LR), x.Step(step.Grads)))
					assert.InEpsilon(t, step.Norm, x.Stats().GradNorm, 1e-6)
					values := slices.Concat(x.Values()...)
					for i, want := range slices.Concat(step.Masters...) {
						require.InDelta(t, want, values[i], 5e-6+epsilon*math.Abs(want), "%v under %s", dtype, way)
					}
				}
				for i, name := range run.Names {
					if dtype != tensor.Float32 {
						name += ".master"
					}
					shard, want := x.State()[name], run.Steps[len(run.Steps)-1].Masters[i]
					if shard.Offset != nil {
						want = want[shard.Offset[0]:][:shard.Tensor.Len()]
					}
					assert.InDeltaSlice(t, want, shardtest.Floats(t, shard.Tensor), 5e-6, "%s of %v under %s", name, dtype, way)
				}
			})
		}
	}
}
