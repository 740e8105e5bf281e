package gorgoniaddp

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/gorgonia"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tensor/dense"
)

func valueOf(n *gorgonia.Node) (tensor.Tensor, error) {
	if !n.IsVar() {
		return tensor.Tensor{}, errors.New("it is a constant or the result of an operation, not a variable")
	}
	if n.Value() == nil {
		return tensor.Tensor{}, errors.New("it has no value; give it one with gorgonia.WithInit, WithValue or Let")
	}
	return view(n.Value(), n.Shape())
}

// batchNormStats returns the running statistics in the graphs of params, in the order of creation.
func batchNormStats(params gorgonia.Nodes) ([]ddp.Buffer, error) {
	var buffers []ddp.Buffer
	graphs, ops := map[*gorgonia.ExprGraph]bool{}, map[*gorgonia.BatchNormOp]bool{}
	for _, p := range params {
		if graphs[p.Graph()] || p.Graph() == nil {
			continue
		}
		graphs[p.Graph()] = true
		for _, n := range p.Graph().AllNodes() {
			op, _ := n.Op().(*gorgonia.BatchNormOp)
			if op == nil || ops[op] {
				continue
			}
			mean, variance := op.Stats()
			for i, stat := range []gt.Tensor{mean, variance} {
				value, err := view(stat, stat.Shape())
				if err != nil {
					return nil, err
				}
				name := fmt.Sprintf("batchnorm%d.%s", len(ops), [...]string{"mean", "variance"}[i])
				buffers = append(buffers, ddp.Buffer{Name: name, Value: value})
			}
			ops[op] = true
		}
	}
	return buffers, nil
}

// gradOf returns a view of the gradient that a solver would read.
func gradOf(n *gorgonia.Node) (tensor.Tensor, error) {
	grad, err := n.Grad()
	if err != nil || grad == nil {
		return tensor.Tensor{}, errors.New("it has no gradient; pass it to gorgonia.Grad, and run the machine before Step")
	}
	// Without a dual value, Grad returns a register of the machine. Other parameters may share it,
	// and later instructions may have overwritten it.
	if deriv := n.Deriv(); deriv != nil && deriv.Value() == grad {
		return tensor.Tensor{}, errors.New("its gradient is not bound; make the machine with gorgonia.BindDualValues(params...)")
	}
	return view(grad, n.Shape())
}

// view returns the memory of v in the shape of its node: to Gorgonia, (n), (n, 1) and (1, n) are
// the same shape.
func view(v gorgonia.Value, shape gt.Shape) (tensor.Tensor, error) {
	var t tensor.Tensor
	switch v := v.(type) {
	case *gorgonia.F32:
		t = tensor.Of(unsafe.Slice((*float32)(v), 1))
	case *gorgonia.F64:
		t = tensor.Of(unsafe.Slice((*float64)(v), 1))
	case *gt.Dense:
		var err error
		if t, err = dense.Of(v); err != nil || len(t.Shape()) == len(shape) {
			return t, err
		}
	default:
		return tensor.Tensor{}, fmt.Errorf("values of type %T are not supported", v)
	}
	return t.Reshape(shape.Clone()...)
}
