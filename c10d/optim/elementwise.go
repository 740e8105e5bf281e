package optim

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// Elementwise is a rule of the program's own. It is clipped, scheduled, sharded and saved like the others.
// It runs on the CPU, so a parameter on another device is copied there and back in each step.
type Elementwise struct {
	// WeightDecay shrinks the parameters before Update is called, as under [AdamW].
	LR, WeightDecay float64
	// State names the tensors that the rule keeps for each parameter, such as "exp_avg". They start as zeros.
	State []string
	// Update makes a step on some elements of a parameter. An element's result may depend on that element's
	// inputs alone, or else it would change with the sharding. [New] calls Update on samples to check this,
	// and to compare the rule between ranks.
	Update func(Elements)
}

// Elements are consecutive elements of a parameter, as float64 whatever its dtype. The slices have one
// length, and are valid only during the call.
type Elements struct {
	Value []float64   // Update changes these.
	Grad  []float64   // These are already averaged and clipped.
	State [][]float64 // Update changes these too. They are in the order of [Elementwise.State].
	LR    float64     // This is the rate of this step.
	Step  int         // This counts the parameter's steps, from 1.
}

func (r Elementwise) settings() settings {
	r.State = slices.Clone(r.State)
	return settings{SGD: SGD{LR: r.LR, WeightDecay: r.WeightDecay}, elementwise: &r}
}

// String gives the same text for rules that update alike. A function has no text, so its results on samples stand for it.
func (r Elementwise) String() string {
	var digest uint32
	if r.Update != nil {
		digest = r.sample(sampleLen)
	}
	return fmt.Sprintf("{LR:%v WeightDecay:%v State:%q Update:results %08x}", r.LR, r.WeightDecay, r.State, digest)
}

func (r Elementwise) check() error {
	if r.Update == nil {
		return errors.New("an Elementwise rule needs an Update")
	}
	for i, name := range r.State {
		switch suffix := "." + name; {
		case name == "" || strings.Contains(name, "."):
			return fmt.Errorf("the rule's State has the name %q, but a name must be non-empty and have no dot", name)
		case suffix == stepSuffix || suffix == masterSuffix || suffix == module.RateSuffix || slices.Contains(r.State[:i], name):
			return fmt.Errorf("the rule's State has the name %q, which is taken", name)
		}
	}
	if r.sample(sampleLen) != r.sample(1) {
		return errors.New("the rule's Update gives other results when the elements are cut differently: " +
			"compute each element from its own value, gradient and state, and keep all that changes in State")
	}
	return nil
}

const sampleLen = 16

// sample returns a checksum of a few steps on fixed elements, which Update gets in parts of the given length.
func (r Elementwise) sample(part int) (digest uint32) {
	rng, arrays := rand.New(rand.NewPCG(1, 2)), make([]float64, (2+len(r.State))*sampleLen)
	for _, step := range []int{1, 2, 3, 1000, 1_000_000} {
		for i := range 2 * sampleLen {
			arrays[i] = math.Ldexp(rng.Float64()-0.5, 4-i%sampleLen)
		}
		for at := 0; at < sampleLen; at += part {
			r.Update(elementsIn(arrays, sampleLen, at, part, Elements{LR: 0.125, Step: step}))
		}
		digest = crc32.Update(digest, crc32.IEEETable, unsafe.Slice((*byte)(unsafe.Pointer(&arrays[0])), 8*len(arrays)))
	}
	return digest
}

// elementsIn points e at n elements of each array. The values, the gradients and the states lie stride apart.
func elementsIn(arrays []float64, stride, at, n int, e Elements) Elements {
	e.Value, e.Grad, e.State = arrays[at:][:n:n], arrays[stride+at:][:n:n], e.State[:0]
	for start := 2 * stride; start < len(arrays); start += stride {
		e.State = append(e.State, arrays[start+at:][:n:n])
	}
	return e
}

// A tile of this many elements stays in the cache between its conversions and the rule's loop.
const tileLen = 2048

// updateElementwise takes the scalars that the built-in rules get.
func (p *param) updateElementwise(scalars bindings.Rule, scratch *[]float64) error {
	stride := min(tileLen, p.value.Len())
	size := stride * (2 + len(p.rule.elementwise.State))
	*scratch = slices.Grow((*scratch)[:0], size)[:size]
	e := Elements{LR: -scalars.StepSize, Step: int(p.step[0])}
	return tensorutil.UpdateOnHost(p.value, p.grad, p.state, func(value, grad tensor.Tensor, state []tensor.Tensor) (err error) {
		exact := value
		if p.hasMaster() {
			exact, state = state[0], state[1:]
		}
		for at := 0; at < value.Len() && err == nil; at += stride {
			n := min(stride, value.Len()-at)
			tile := func(t tensor.Tensor) tensor.Tensor {
				return tensor.Tensor(raw.Slice(unsafe.Add(t.UnsafePointer(), at*t.DType().Size()), n, uint8(t.DType())))
			}
			e = elementsIn(*scratch, stride, 0, n, e)
			if p.hasMaster() { // A step of size zero makes the master adopt the values that the program has set.
				err = tensorutil.Update(bindings.Rule{}, tile(value), tensor.Tensor(raw.Slice(unsafe.Pointer(&zeros), n, uint8(value.DType()))), tile(exact))
			}
			err = cmp.Or(err, tensor.Convert(tensor.Of(e.Value), tile(exact)), tensor.Convert(tensor.Of(e.Grad), tile(grad)))
			for i, t := range state {
				err = cmp.Or(err, tensor.Convert(tensor.Of(e.State[i]), tile(t)))
			}
			if err != nil {
				break
			}
			scale(e.Value, scalars.ValueScale)
			scale(e.Grad, scalars.GradScale)
			p.rule.elementwise.Update(e)
			if err = tensor.Convert(tile(exact), tensor.Of(e.Value)); p.hasMaster() {
				err = cmp.Or(err, tensor.Convert(tile(value), tile(exact)))
			}
			for i, t := range state {
				err = cmp.Or(err, tensor.Convert(tile(t), tensor.Of(e.State[i])))
			}
		}
		return err
	})
}

var zeros [tileLen]uint16

func scale(xs []float64, by float64) {
	for i := 0; i < len(xs) && by != 1; i++ {
		xs[i] *= by
	}
}
