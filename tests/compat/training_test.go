//go:build cgo && linux

package compat

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// A release writes its own test data. This file is added to the sources of its commit, and run there:
//
//	go test ./tests/compat -run TestTrainingResumes -record testdata/COMMIT
//
// Three ranks then take three steps and save. They take a fourth, and write the weights to a JSON file.
var record = flag.String("record", "", "write checkpoints to this new `folder`, and resume from those")

const savedSteps = 3

// A recipe is a rule, and what the program passes to SetLR before it trains or loads, unless that is 0.
type recipe struct {
	rule optim.Rule
	rate float64
}

var recipes = map[string]recipe{
	"adamw": {rule: optim.AdamW{LR: 0.01, WeightDecay: 0.1}},
	"sgd":   {rule: optim.SGD{LR: 1, Momentum: 0.9, Dampening: 0.25}, rate: 0.05},
}

var formats = map[string]func(testing.TB, *c10d.Group, ddp.Module, optim.Rule, string) trainer{
	"single.safetensors": replicated, "sharded": sharded,
}

func TestTrainingResumesWithTheBitsOfTheRelease(t *testing.T) {
	dir := "testdata/1bc9aa8"
	if *record != "" {
		dir = *record
		require.NoError(t, os.Mkdir(dir, 0o755))
	}
	for name, r := range recipes {
		for format, newTrainer := range formats {
			t.Run(name+"-"+format, func(t *testing.T) {
				path := filepath.Join(dir, name+"-"+format)
				start := func(t testing.TB, g *c10d.Group) (model, trainer) {
					m := newModel(t)
					tr := newTrainer(t, g, m.Module, r.rule, path)
					if r.rate != 0 {
						require.NoError(t, tr.setLR(r.rate))
					}
					return m, tr
				}
				if *record != "" {
					c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
						m, tr := start(t, g)
						for step := range savedSteps {
							m.train(t, tr, step)
						}
						require.NoError(t, tr.save(map[string]string{"recipe": name}))
						m.train(t, tr, savedSteps)
						if g.Rank() == 0 {
							text, err := json.Marshal(m.weights)
							require.NoError(t, err)
							require.NoError(t, os.WriteFile(path+".next.json", append(text, '\n'), 0o644))
						}
					})
				}

				var want map[string][]float32
				text, err := os.ReadFile(path + ".next.json")
				require.NoError(t, err)
				require.NoError(t, json.Unmarshal(text, &want))
				for _, ranks := range []int{1, 2, 4} {
					c10dtest.Run(t, ranks, func(t testing.TB, g *c10d.Group) {
						m, tr := start(t, g)
						metadata, err := tr.load()
						require.NoError(t, err)
						assert.Equal(t, map[string]string{"recipe": name}, metadata)
						m.train(t, tr, savedSteps)
						assert.Equal(t, want, m.weights, "on %d ranks", ranks)
					})
				}
			})
		}
	}
}

type model struct {
	ddp.Module
	weights, grads map[string][]float32
}

// newModel has rows that divide unevenly among three ranks, and a bias that leaves one of them nothing.
func newModel(t testing.TB) model {
	m := model{weights: map[string][]float32{}, grads: map[string][]float32{}}
	add := func(name string, values []float32, shape ...int) {
		m.weights[name], m.grads[name] = values, make([]float32, len(values))
		value, err := tensor.Of(values).Reshape(shape...)
		require.NoError(t, err)
		grad, err := tensor.Of(m.grads[name]).Reshape(shape...)
		require.NoError(t, err)
		m.Params = append(m.Params, ddp.Param{Name: name, Value: value, Grad: grad})
	}
	add("weight", []float32{0.5, -2, 3.25, 0.001, 7, -0.125, 1, 0.3, -0.7, 0}, 5, 2)
	add("bias", []float32{1.5, -2.5}, 2)
	return m
}

// train gives every rank the same gradients, whose few bits make their average exact on any number of ranks.
func (m model) train(t testing.TB, tr trainer, step int) {
	for _, grad := range m.grads {
		for i := range grad {
			grad[i] = float32((5*i+3*step+len(grad))%11-5) / 8
		}
	}
	require.NoError(t, tr.step())
}

// A trainer is one way to train a module, with the kind of checkpoint that goes with it.
type trainer struct {
	setLR func(float64) error
	step  func() error
	save  func(metadata map[string]string) error
	load  func() (metadata map[string]string, _ error)
}

func replicated(t testing.TB, g *c10d.Group, m ddp.Module, rule optim.Rule, path string) trainer {
	ctx := t.Context()
	d, err := ddp.New(ctx, g, m, ddp.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	o, err := optim.New(m.Params, rule)
	require.NoError(t, err)
	state := func() map[string]tensor.Tensor {
		tensors, err := m.State()
		require.NoError(t, err)
		maps.Copy(tensors, o.State())
		return tensors
	}
	return trainer{
		setLR: o.SetLR,
		step: func() error {
			require.NoError(t, d.Sync(ctx))
			return o.Step(ctx)
		},
		save: func(metadata map[string]string) error { return checkpoint.Save(ctx, g, path, state(), metadata) },
		load: func() (map[string]string, error) { return checkpoint.Load(ctx, g, path, state()) },
	}
}

func sharded(t testing.TB, g *c10d.Group, m ddp.Module, rule optim.Rule, path string) trainer {
	ctx := t.Context()
	f, err := fsdp.Wrap(ctx, g, m, rule, fsdp.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return trainer{
		setLR: f.SetLR,
		step:  func() error { return f.Step(ctx) },
		save: func(metadata map[string]string) error {
			return checkpoint.SaveSharded(ctx, g, path, f.State(), metadata)
		},
		load: func() (map[string]string, error) { return checkpoint.LoadSharded(ctx, g, path, f.State()) },
	}
}
