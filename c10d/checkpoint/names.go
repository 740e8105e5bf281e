package checkpoint

import (
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// checkStored makes sure that each shard is stored, under its own name or under one that is tied to it.
func checkStored(state map[string]Shard, isStored func(name string) bool) error {
	filled := map[unsafe.Pointer][]Shard{}
	for name, s := range state {
		if isStored(name) && s.Tensor.Len() > 0 {
			filled[s.Tensor.UnsafePointer()] = append(filled[s.Tensor.UnsafePointer()], s)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		s := state[name]
		if isStored(name) || !tensorutil.IsSet(s.Tensor) {
			continue
		}
		// A rank's empty shard of a tied tensor has no memory to know it by, and needs nothing.
		isEmptyShard := s.Tensor.Len() == 0 && s.Shape != nil
		isTied := slices.ContainsFunc(filled[s.Tensor.UnsafePointer()], func(other Shard) bool { return other.Tensor.Aliases(s.Tensor) })
		if _, isOptional := rateOf(name, s.Tensor.DType(), s.Tensor.Shape()); !isTied && !isEmptyShard && !isOptional {
			return noSuchTensor(name)
		}
	}
	return nil
}

// rateOf returns the parameter whose learning rate a tensor is. Older checkpoints, and programs, know of no such tensors.
func rateOf(name string, dtype tensor.DType, shape []int) (param string, isRate bool) {
	param, isRate = strings.CutSuffix(name, module.RateSuffix)
	return param, isRate && dtype == tensor.Float64 && len(shape) == 0
}

// skipper returns a test of whether state skips a stored tensor. The zero Tensor skips the one of its name. Under
// the name of a parameter, or of a part of its optimiser state, it also skips that parameter's rate, unless that is listed.
func skipper(state map[string]Shard) func(safetensors.Info) bool {
	params := map[string]bool{}
	for name, s := range state {
		if !tensorutil.IsSet(s.Tensor) {
			params[name], params[name[:max(strings.LastIndexByte(name, '.'), 0)]] = true, true
		}
	}
	return func(t safetensors.Info) bool {
		if s, isListed := state[t.Name]; isListed {
			return !tensorutil.IsSet(s.Tensor)
		}
		param, isRate := rateOf(t.Name, t.DType, t.Shape)
		return isRate && params[param]
	}
}
