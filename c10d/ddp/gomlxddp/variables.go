package gomlxddp

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/metric"
)

const (
	ownScope         = "/gomlxddp"
	scratchScope     = ownScope + "/scratch"
	accumulatorScope = "/" + train.AccumulatedGradientsScope
	randomPrefix     = "/" + model.RNGStateVariablePrefix
)

// localPrefixes start the paths of the variables that are each rank's own, and that a resumed run does without.
var localPrefixes = []string{scratchScope + "/", accumulatorScope + "/", "/" + metric.Scope + "/", randomPrefix}

// replicated lists the variables that all ranks keep equal, sorted by path.
func replicated(store *model.Store) (variables []*model.Variable) {
	for v := range store.IterVariables() {
		if v.HasValue() && !slices.ContainsFunc(localPrefixes, func(prefix string) bool { return strings.HasPrefix(v.Path(), prefix) }) {
			variables = append(variables, v)
		}
	}
	slices.SortFunc(variables, byPath)
	return variables
}

func byPath(a, b *model.Variable) int { return cmp.Compare(a.Path(), b.Path()) }

func valuesOf(variables []*model.Variable) []*tensors.Tensor {
	values := make([]*tensors.Tensor, len(variables))
	for i, v := range variables {
		values[i] = v.MustValue()
	}
	return values
}

// release frees tensors now, as the garbage collector does not see how full a device is.
func release(values ...*tensors.Tensor) {
	for _, t := range values {
		_ = t.FinalizeAll() // That fails only for a backend that has closed, which frees the memory too.
	}
}

// loadHeldBack creates the variables that a checkpoint handler keeps until they are asked for.
func loadHeldBack(store *model.Store) {
	if handler, ok := store.Loader().(interface {
		LoadedVariables() map[string]*tensors.Tensor
	}); ok {
		for key := range handler.LoadedVariables() {
			store.GetVariable(strings.TrimPrefix(key, "var:"))
		}
	}
}

// prepareStore loads all of a checkpoint.
func prepareStore(store *model.Store) {
	loadHeldBack(store)
	for v := range store.IterVariables() {
		// GoMLX takes all that it loads for trainable until the variable's maker says otherwise.
		if strings.HasPrefix(v.Path(), ownScope+"/") || strings.HasPrefix(v.Path(), randomPrefix) {
			v.SetTrainable(false)
		}
	}
}
