// Package shardtest trains one model with given gradients in each way of dividing it among ranks, so that tests can compare them.
package shardtest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A Way is how a model is divided.
type Way string

// These are the ways.
const (
	DDP  Way = "ddp"
	Wrap Way = "wrap"
	New  Way = "new"
)

// A Spec describes a model. Under New, each two parameters are a unit.
type Spec struct {
	DType  tensor.DType
	Shapes [][]int
	Init   [][]float64
	Names  []string // "0", "1" and so on, if nil
	Rule   optim.Rule
	Config fsdp.Config
}

// A Trainer is one rank's part of the model.
type Trainer struct {
	Spec
	Model     *fsdp.Model      // unless the way is DDP
	Optimizer *optim.Optimizer // if it is

	t      testing.TB
	ddp    *ddp.DDP
	params []ddp.Param // unless the way is New
}

// Start builds the model, which is closed when the test ends.
func Start(t testing.TB, g *c10d.Group, way Way, s Spec) *Trainer {
	for i := len(s.Names); i < len(s.Shapes); i++ {
		s.Names = append(slices.Clip(s.Names), fmt.Sprint(i))
	}
	x, cfg := &Trainer{Spec: s, t: t}, s.Config
	var err error
	switch way {
	case New:
		x.Model, err = fsdp.New(t.Context(), g, x.units(), s.Rule, cfg)
	case Wrap:
		x.Model, err = fsdp.Wrap(t.Context(), g, x.module(), s.Rule, cfg)
	case DDP:
		x.ddp, err = ddp.New(t.Context(), g, x.module(), ddp.Config{FindUnused: true})
		require.NoError(t, err)
		x.Optimizer, err = optim.NewWithConfig(t.Context(), x.params, s.Rule, optim.Config{
			NoDecay: cfg.NoDecay, RuleFor: cfg.RuleFor, MaxNorm: cfg.MaxNorm, SkipNonFinite: cfg.SkipNonFinite, Stages: cfg.Stages, Tied: cfg.Tied,
		})
	}
	require.NoError(t, err)
	t.Cleanup(func() {
		if x.Model != nil {
			require.NoError(t, x.Model.Close())
		} else {
			require.NoError(t, errors.Join(x.ddp.Close(), x.Optimizer.Close()))
		}
		for _, p := range x.params {
			require.NoError(t, errors.Join(p.Value.Free(), p.Grad.Free()))
		}
	})
	return x
}

func (x *Trainer) module() ddp.Module {
	for i, shape := range x.Shapes {
		value, valueErr := tensor.New(x.Config.Device, x.DType, shape...)
		grad, gradErr := tensor.New(x.Config.Device, x.DType, shape...)
		require.NoError(x.t, errors.Join(valueErr, gradErr, tensor.Convert(value, tensor.Of(x.Init[i]))))
		x.params = append(x.params, ddp.Param{Name: x.Names[i], Value: value, Grad: grad})
	}
	return ddp.Module{Params: x.params}
}

func (x *Trainer) units() (units []fsdp.Unit) {
	for first := 0; first < len(x.Shapes); first += 2 {
		u := fsdp.Unit{Init: func(values []tensor.Tensor) (err error) {
			for i, value := range values {
				err = errors.Join(err, tensor.Convert(value, tensor.Of(x.Init[first+i])))
			}
			return err
		}}
		for i := first; i < min(first+2, len(x.Shapes)); i++ {
			u.Params = append(u.Params, fsdp.Param{Name: x.Names[i], DType: x.DType, Shape: x.Shapes[i]})
		}
		units = append(units, u)
	}
	return units
}

// Step makes a step with this rank's gradients. A nil one stands for a parameter that it has not used.
func (x *Trainer) Step(grads [][]float64) error {
	ctx := x.t.Context()
	give := func(i int, grad tensor.Tensor) error {
		switch {
		case grads[i] != nil && x.ddp != nil:
			return errors.Join(tensor.Convert(grad, tensor.Of(grads[i])), x.ddp.Ready(i))
		case grads[i] != nil:
			return tensor.Convert(grad, tensor.Of(grads[i]))
		case x.ddp != nil:
			return tensorutil.Zero(grad)
		}
		return x.Model.Skip(x.Names[i])
	}
	for i, p := range x.params {
		require.NoError(x.t, give(i, p.Grad))
	}
	if x.params == nil {
		x.Values()
		for unit := (len(grads) - 1) / 2; unit >= 0; unit-- {
			require.NoError(x.t, x.Model.Backward(ctx, unit, func(_, lent []tensor.Tensor) (err error) {
				for i, grad := range lent {
					err = errors.Join(err, give(2*unit+i, grad))
				}
				return err
			}))
		}
	}
	if x.Model != nil {
		return x.Model.Step(ctx)
	}
	require.NoError(x.t, x.ddp.Sync(ctx))
	for i, name := range x.Names {
		if !x.ddp.Used(i) {
			require.NoError(x.t, x.Optimizer.Skip(name))
		}
	}
	return x.Optimizer.Step(ctx)
}

// Values returns the whole parameters. Under New it is collective.
func (x *Trainer) Values() (all [][]float64) {
	for _, p := range x.params {
		all = append(all, Floats(x.t, p.Value))
	}
	for unit := 0; len(all) < len(x.Shapes); unit++ {
		require.NoError(x.t, x.Model.Forward(x.t.Context(), unit, func(values []tensor.Tensor) error {
			for _, value := range values {
				all = append(all, Floats(x.t, value))
			}
			return nil
		}))
	}
	return all
}

// SetLR sets the learning rate.
func (x *Trainer) SetLR(lr float64) error {
	if x.Model != nil {
		return x.Model.SetLR(lr)
	}
	return x.Optimizer.SetLR(lr)
}

// Stats describes the last step.
func (x *Trainer) Stats() optim.Stats {
	if x.Model != nil {
		return x.Model.Stats()
	}
	return x.Optimizer.Stats()
}

// State returns this rank's part of the parameters and of the optimiser.
func (x *Trainer) State() map[string]checkpoint.Shard {
	if x.Model != nil {
		return x.Model.State()
	}
	state := map[string]checkpoint.Shard{}
	for _, p := range x.params {
		state[p.Name] = checkpoint.Shard{Tensor: p.Value}
	}
	for name, t := range x.Optimizer.State() {
		state[name] = checkpoint.Shard{Tensor: t}
	}
	return state
}

// Floats returns the elements of a float tensor.
func Floats(t testing.TB, from tensor.Tensor) []float64 {
	values := make([]float64, from.Len())
	require.NoError(t, tensor.Convert(tensor.Of(values), from))
	return values
}
