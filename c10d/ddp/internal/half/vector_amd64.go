package half

import "golang.org/x/sys/cpu"

var hasVectors = cpu.X86.HasAVX2 && hasF16C() //nolint:unused // the assembly reads it

// Package cpu does not report F16C.
func hasF16C() bool //nolint:unused // by hasVectors

// These convert as many whole groups of eight elements as they can, and return how many elements
// that was: none, unless hasVectors.

//go:noescape
func vectorToFloat16(dst []uint16, src []float32) int

//go:noescape
func vectorFromFloat16(dst []float32, src []uint16) int

//go:noescape
func vectorToBFloat16(dst []uint16, src []float32) int

//go:noescape
func vectorFromBFloat16(dst []float32, src []uint16) int
