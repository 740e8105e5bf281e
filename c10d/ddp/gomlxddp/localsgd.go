package gomlxddp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"unsafe"

	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/tensor"
)

// AttachLocalSGD makes a plain GoMLX loop, with a plain optimiser and this rank's own data, average its trainable
// variables after each round of steps, as package localsgd does. Each run of the loop is then collective over g,
// and an error of the averaging breaks g. Other variables stay each rank's own.
//
// The variables exist only after the first step, so that is when all ranks get rank 0's. The averager's state is kept
// in the store: if each rank saves GoMLX's checkpoints to a folder of its own, the job resumes bit for bit.
func AttachLocalSGD(ctx context.Context, g *c10d.Group, loop *train.Loop, cfg localsgd.Config) {
	l := &localSGD{group: g, store: loop.Trainer.Store(), cfg: cfg}
	// It comes first, so that a hook that saves or evaluates sees the average.
	loop.OnStep("local SGD", math.MinInt, func(*train.Loop, []*tensors.Tensor) error {
		if g == nil {
			return invalid("AttachLocalSGD needs a group, and got nil")
		} else if err := catch(func() error { return l.step(ctx) }); err != nil {
			return agree.Break(err, g)
		}
		return nil
	})
	loop.OnEnd("local SGD", 0, func(*train.Loop, []*tensors.Tensor) error { return l.close() })
}

const (
	localSGDScope = ownScope + "/localsgd"
	stepsName     = "localsgd.steps"
)

// A localSGD averages copies in host memory, since GoMLX moves its variables and a round seldom ends.
type localSGD struct {
	group *c10d.Group
	store *model.Store
	cfg   localsgd.Config

	averager *localsgd.Averager // nil outside a run of the loop
	state    map[string]tensor.Tensor
	weights  []*model.Variable
	copies   []tensor.Tensor
}

func (l *localSGD) step(ctx context.Context) error {
	if l.averager == nil {
		if err := l.start(ctx); err != nil {
			return err
		}
	}
	steps, err := tensor.Data[int64](l.state[stepsName])
	if err != nil {
		return err
	}
	if steps[0]+1 < int64(l.cfg.Every) {
		return cmp.Or(l.averager.Step(ctx), l.saveState(stepsName))
	}
	if !slices.Equal(l.weights, weightsOf(l.store)) {
		return invalid("local SGD needs the same trainable variables in every step, and they have changed")
	}
	for i, v := range l.weights {
		if err := copyFromVariable(l.copies[i], v); err != nil {
			return err
		}
	}
	if err := l.averager.Step(ctx); err != nil {
		return err
	}
	return l.saveAll()
}

func weightsOf(store *model.Store) []*model.Variable {
	return slices.DeleteFunc(replicated(store), func(v *model.Variable) bool {
		return !v.Trainable || !v.DType().IsFloat() || strings.HasPrefix(v.Path(), ownScope+"/")
	})
}

func (l *localSGD) start(ctx context.Context) error {
	var module ddp.Module
	l.weights, l.copies = weightsOf(l.store), nil
	for _, v := range l.weights {
		value, err := tensor.New(tensor.CPU, elementTypes[v.DType()], v.Shape().Dimensions...)
		if err = cmp.Or(err, copyFromVariable(value, v)); err != nil {
			return err
		}
		l.copies, module.Params = append(l.copies, value), append(module.Params, ddp.Param{Name: v.Path(), Value: value})
	}
	resumes := l.stateVariable(stepsName) != nil
	err := agree.Same(ctx, l.group, []string{map[bool]string{true: "a checkpoint of local SGD", false: "no checkpoint of local SGD"}[resumes]}, nil)
	if err == nil {
		l.averager, err = localsgd.New(ctx, l.group, module, l.cfg)
	}
	if err != nil {
		return err
	}
	if l.state = l.averager.State(); !resumes {
		return l.saveAll()
	}
	for name, t := range l.state {
		v := l.stateVariable(name)
		if v == nil {
			return invalid("the checkpoint lacks %q, so it is from another outer rule or other trainable variables", name)
		} else if err := copyFromVariable(t, v.SetTrainable(false)); err != nil {
			return err
		}
	}
	return nil
}

func (l *localSGD) stateVariable(name string) *model.Variable {
	return l.store.GetVariable(path.Join(localSGDScope, name))
}

// saveAll puts the averaged weights and the averager's state into the store.
func (l *localSGD) saveAll() error {
	for i, v := range l.weights {
		if err := v.SetValue(toGoMLX(l.copies[i])); err != nil {
			return err
		}
	}
	return l.saveState(slices.Collect(maps.Keys(l.state))...)
}

func (l *localSGD) saveState(names ...string) (err error) {
	for i := 0; i < len(names) && err == nil; i++ {
		value := toGoMLX(l.state[names[i]])
		if v := l.stateVariable(names[i]); v != nil {
			err = v.SetValue(value)
		} else {
			l.store.VariableWithValue(path.Join(localSGDScope, names[i]), value).SetTrainable(false)
		}
	}
	return err
}

func (l *localSGD) close() (err error) {
	if l.averager != nil {
		err = l.averager.Close()
	}
	*l = localSGD{group: l.group, store: l.store, cfg: l.cfg}
	return err
}

// hostBytes takes a contiguous tensor on the CPU.
func hostBytes(t tensor.Tensor) []byte { return unsafe.Slice((*byte)(t.UnsafePointer()), t.Bytes()) }

func copyFromVariable(dst tensor.Tensor, v *model.Variable) error {
	if elementTypes[v.DType()] != dst.DType() || !slices.Equal(v.Shape().Dimensions, dst.Shape()) {
		return invalid("the variable %q is %v, where %v is needed", v.Path(), v.Shape(), dst)
	} else if err := v.MustValue().ConstBytes(func(data []byte) { copy(hostBytes(dst), data) }); err != nil {
		return fmt.Errorf("the variable %q: %w", v.Path(), err)
	}
	return nil
}

// toGoMLX returns a copy of a contiguous tensor on the CPU.
func toGoMLX(t tensor.Tensor) (value *tensors.Tensor) {
	for theirs, ours := range elementTypes {
		if ours == t.DType() {
			value = tensors.FromShape(shapes.Make(theirs, t.Shape()...))
		}
	}
	data, _ := mutableBytesOf(value) // It is new, and in host memory.
	copy(data, hostBytes(t))
	return value
}
