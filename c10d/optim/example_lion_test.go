package optim_test

import (
	"context"
	"fmt"
	"math"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// lion moves each element by the learning rate, against the sign of its gradient mixed with its momentum.
func lion(lr, beta1, beta2, weightDecay float64) optim.Elementwise {
	return optim.Elementwise{LR: lr, WeightDecay: weightDecay, State: []string{"exp_avg"}, Update: func(e optim.Elements) {
		momentum := e.State[0]
		for i, grad := range e.Grad {
			if direction := beta1*momentum[i] + (1-beta1)*grad; direction != 0 {
				e.Value[i] -= e.LR * direction / math.Abs(direction) // NaN stays NaN.
			}
			momentum[i] = beta2*momentum[i] + (1-beta2)*grad
		}
	}}
}

func ExampleElementwise() {
	weights, grads := []float32{1, 2, 3}, []float32{30, -0.4, 0}
	o, _ := optim.New([]ddp.Param{{Name: "w", Value: tensor.Of(weights), Grad: tensor.Of(grads)}}, lion(0.25, 0.9, 0.99, 0))
	err := o.Step(context.Background())
	fmt.Println(weights, o.State()["w.exp_avg"], err)
	// Output: [0.75 2.25 3] float32[3] on cpu <nil>
}
