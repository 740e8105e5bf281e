package main

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

func TestGradientsMatchFiniteDifferences(t *testing.T) { c10dtest.Run(t, 1, checkGradients) }

func checkGradients(t testing.TB, g *c10d.Group) {
	j := job{width: 32, blocks: 1, length: 5, text: text{[]rune("abc"), []int{0, 1, 2, 2, 1, 0, 0, 2, 1}}}
	layers, units := describe(j, g)
	var weights, grads [][]matrix
	for _, u := range units {
		var values []tensor.Tensor
		var own []matrix
		for _, p := range u.Params {
			value, err := tensor.New(tensor.CPU, p.DType, p.Shape...)
			require.NoError(t, err)
			values, own = append(values, value), append(own, zeros(p.Shape[0], p.Shape[1]))
		}
		require.NoError(t, u.Init(values))
		weights, grads = append(weights, matrices(values...)), append(grads, own)
	}
	b := j.text.draw(rand.New(rand.NewPCG(1, 1)), 1, 2, j.length)[0]
	backs := make([]backward, len(layers))
	forward := func() (loss float64, x matrix) {
		for i, l := range layers {
			x, backs[i] = l(weights[i], b, x)
		}
		return crossEntropy(x, b.targets, 1), x
	}
	_, grad := forward()
	for i, back := range slices.Backward(backs) {
		grad = back(weights[i], grads[i], grad)
	}

	// A small step along a matrix's gradient changes the loss by the square of that gradient.
	for i := range weights {
		for k, w := range weights[i] {
			g, saved := grads[i][k].Data, slices.Clone(w.Data)
			step := 1e-3 / dot(g, g)
			lossAt := func(step float32) float64 {
				for e := range g {
					w.Data[e] = saved[e] + step*g[e]
				}
				loss, _ := forward()
				return loss
			}
			assert.InEpsilon(t, 2e-3, lossAt(step)-lossAt(-step), 0.03, units[i].Params[k].Name)
			copy(w.Data, saved)
		}
	}
}
