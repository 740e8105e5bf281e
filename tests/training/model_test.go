//go:build cgo

package training

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	batchRows = 72 // Every number of data-parallel ranks divides it.
	steps     = 6
	tiedName  = "embedding"
)

// A weight is a whole parameter of the model, with two dimensions.
type weight struct {
	name  string
	shape [2]int
	dim   int // along which a layout with parts divides it, or -1
	id    int
}

// A model has an element-wise loss, so any box of a gradient can be computed from that box of the values.
// Its first and last layers may be one tied weight.
type model struct {
	layers   []weight
	isTied   bool
	maxNorm  float64
	rule     rule
	ruleFor  map[string]rule // for those with one of their own
	rates    map[int]float64 // by the step before which each is set
	saveStep int
}

// A rule is an algorithm, with its rate as a multiple of the scheduled one.
type rule struct {
	algorithm string
	scale     float64
}

var algorithms = []string{"SGD", "AdamW", "RMSprop"}

func (m model) ruleOf(name string) rule { return cmp.Or(m.ruleFor[name], m.rule) }

func drawModel(rng *rand.Rand) model {
	m := model{isTied: rng.IntN(2) == 0, maxNorm: []float64{0, 0.5}[rng.IntN(2)], saveStep: 2 + rng.IntN(3)}
	m.rule, m.ruleFor = rule{algorithms[rng.IntN(3)], 1}, map[string]rule{}
	for i, name := range []string{tiedName, "a.weight", "a.bias", "b.weight", "b.bias", "head"} {
		dim := []int{rng.IntN(3) - 1, rng.IntN(2), -1, rng.IntN(2), -1, rng.IntN(3) - 1}[i]
		m.layers = append(m.layers, weight{name, [2]int{1 + rng.IntN(7), 1 + rng.IntN(7)}, dim, i})
		if rng.IntN(4) == 0 {
			m.ruleFor[name] = rule{algorithms[rng.IntN(3)], 0.25 + rng.Float64()}
		}
	}
	if m.isTied {
		m.layers[len(m.layers)-1] = m.layers[0]
	}
	m.rates = map[int]float64{rng.IntN(2 * steps): 0.03, rng.IntN(2 * steps): 0.2}
	return m
}

func (w weight) initial(index int) float64 { return math.Cos(float64(13*w.id + index)) }

// gradient is that of one element in one layer, for one row of one step's batch.
func gradient(layer, step, row, index int, value float64) float64 {
	return value + math.Sin(float64(layer+3*step+7*row+5*index))
}

func decays(name string) bool { return name != "a.bias" }

const (
	firstRate, decay, momentum = 0.1, 0.05, 0.9
	beta1, beta2, eps          = 0.8, 0.99, 1e-3
)

// trainAlone is the reference. It uses nothing of the library.
func (m model) trainAlone() (values map[string][]float64, norms []float64) {
	values = map[string][]float64{}
	first, second := map[string][]float64{}, map[string][]float64{}
	for _, w := range m.layers {
		values[w.name] = make([]float64, w.shape[0]*w.shape[1])
		first[w.name], second[w.name] = slices.Clone(values[w.name]), slices.Clone(values[w.name])
		for i := range values[w.name] {
			values[w.name][i] = w.initial(i)
		}
	}
	rate := firstRate
	for step := range steps {
		if set, ok := m.rates[step]; ok {
			rate = set
		}
		grads, norm := m.gradients(step, values)
		scale := 1.0
		if norms = append(norms, norm); m.maxNorm > 0 {
			scale = min(1, m.maxNorm/(norm+1e-6))
		}
		for name, grad := range grads {
			for i, g := range grad {
				m.ruleOf(name).update(&values[name][i], &first[name][i], &second[name][i], g*scale, rate, float64(step+1), decays(name))
			}
		}
	}
	return values, norms
}

func (m model) gradients(step int, values map[string][]float64) (grads map[string][]float64, norm float64) {
	grads = map[string][]float64{}
	for layer, w := range m.layers {
		if grads[w.name] == nil {
			grads[w.name] = make([]float64, len(values[w.name]))
		}
		for i, value := range values[w.name] {
			for row := range batchRows {
				grads[w.name][i] += gradient(layer, step, row, i, value) / batchRows
			}
		}
	}
	for _, grad := range grads {
		for _, g := range grad {
			norm = math.Hypot(norm, g)
		}
	}
	return grads, norm
}

func (r rule) update(value, first, second *float64, g, rate, step float64, decays bool) {
	shrink := 0.0
	if decays {
		shrink = decay * *value
	}
	switch rate *= r.scale; r.algorithm {
	case "SGD":
		*first = momentum**first + g + shrink
		*value -= rate * *first
	case "AdamW":
		*first, *second = beta1**first+(1-beta1)*g, beta2**second+(1-beta2)*g*g
		*value -= rate * (shrink + *first/(1-math.Pow(beta1, step))/(math.Sqrt(*second/(1-math.Pow(beta2, step)))+eps))
	default:
		*second = beta1**second + (1-beta1)*g*g
		*value -= rate * (shrink + g/(math.Sqrt(*second)+eps))
	}
}
