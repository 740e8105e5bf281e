package gorgoniaddp

import (
	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
)

// ModuleOf returns views of params, which follow the rules of [Wrap], and of their BatchNorm statistics. It is for
// package localsgd, under which the program keeps its plain solver. The Grad of a parameter that trains is
// only a mark, and is its Value.
func ModuleOf(params gorgonia.Nodes) (ddp.Module, error) {
	m, err := new(parameters).adopt(params, nil)
	for i, p := range m.Params {
		if tensorutil.IsSet(p.Grad) {
			m.Params[i].Grad = p.Value
		}
	}
	return m, err
}
