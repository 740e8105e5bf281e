package ddp

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

const oracleTolerance = 1e-12

type named map[string][]float64

// An oracleRun is a training run under PyTorch's DDP. Init and the fields after it are by rank.
type oracleRun struct {
	Scenario   string
	World      int
	LR         float64
	Accumulate int
	Init       []named
	Batches    [][]struct{ X, Y []float64 }
	Losses     [][]float64
	FirstGrads []named `json:"first_grads"`
	Final      []named
}

func readOracle(t *testing.T) []oracleRun {
	var r io.Reader
	if dir := os.Getenv("C10D_ORACLE_DIR"); dir != "" {
		r = bytes.NewReader(must(os.ReadFile(filepath.Join(dir, "ddp.jsonl"))))
	} else {
		r = must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("../../tests/testdata/oracle/ddp.jsonl.gz")))))
	}
	var runs []oracleRun
	for lines := json.NewDecoder(r); lines.More(); {
		var run oracleRun
		require.NoError(t, lines.Decode(&run))
		runs = append(runs, run)
	}
	return runs
}

// backward adds to grad the gradients of mean((tanh(x·w1ᵀ + b1)·w2ᵀ + b2 - y)²), and returns that loss.
func backward(p, grad named, x, y []float64) (loss float64) {
	hidden, outputs := len(p["b1"]), len(p["b2"])
	inputs := len(p["w1"]) / hidden
	for row := range len(y) / outputs {
		in := x[row*inputs:][:inputs]
		h, dh := slices.Clone(p["b1"]), make([]float64, hidden)
		for j := range h {
			for i := range in {
				h[j] += p["w1"][j*inputs+i] * in[i]
			}
			h[j] = math.Tanh(h[j])
		}
		for k := range outputs {
			miss := p["b2"][k] - y[row*outputs+k]
			for j := range h {
				miss += p["w2"][k*hidden+j] * h[j]
			}
			loss += miss * miss / float64(len(y))
			dOut := 2 * miss / float64(len(y))
			grad["b2"][k] += dOut
			for j := range h {
				grad["w2"][k*hidden+j] += dOut * h[j]
				dh[j] += dOut * p["w2"][k*hidden+j] * (1 - h[j]*h[j])
			}
		}
		for j := range h {
			grad["b1"][j] += dh[j]
			for i := range in {
				grad["w1"][j*inputs+i] += dh[j] * in[i]
			}
		}
	}
	return loss
}

func (run oracleRun) replay(ctx context.Context, t *testing.T, g *c10d.Group) error {
	rank := g.Rank()
	var m Module
	p, grad := named{}, named{}
	for _, name := range []string{"w1", "b1", "w2", "b2"} {
		p[name] = slices.Clone(run.Init[rank][name])
		grad[name] = make([]float64, len(p[name]))
		m.Params = append(m.Params, Param{name, tensor.Of(p[name]), tensor.Of(grad[name])})
	}
	assertClose := func(want, got named) {
		for name := range got {
			assert.InDeltaSlice(t, want[name], got[name], oracleTolerance, name)
		}
	}

	d := must(New(ctx, g, m, Config{}))
	for i, batch := range run.Batches[rank] {
		assert.InDelta(t, run.Losses[rank][i], backward(p, grad, batch.X, batch.Y), oracleTolerance)
		if (i+1)%run.Accumulate != 0 {
			continue
		}
		if err := d.Sync(ctx); err != nil {
			return err
		}
		if i+1 == run.Accumulate {
			assertClose(run.FirstGrads[rank], grad)
		}
		for name := range p {
			for j := range p[name] {
				p[name][j] -= run.LR * grad[name][j]
			}
			clear(grad[name])
		}
	}
	assertClose(run.Final[rank], p)
	return d.Close()
}

// The other scenarios need unused parameters, uneven inputs, or buffers broadcast at every step.
func TestOraclePlainAndAccumulatedTraining(t *testing.T) {
	runs := slices.DeleteFunc(readOracle(t), func(run oracleRun) bool {
		return run.Scenario != "plain" && run.Scenario != "no_sync"
	})
	require.NotEmpty(t, runs)
	for _, run := range runs {
		for _, backend := range backends {
			t.Run(fmt.Sprint(run.Scenario, "/", backend, "/", run.World), func(t *testing.T) {
				onRanks(t, backend, run.World, func(ctx context.Context, g *c10d.Group) error {
					return run.replay(ctx, t, g)
				})
			})
		}
	}
}
