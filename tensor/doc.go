// Package tensor describes memory to the collectives of package c10d.
//
// A [Tensor] is a view: an address, an element type, a shape, strides and a
// device. It is small, passed by value, and has no arithmetic. [Of] views a Go
// slice without copying it, and package dense does the same for Gorgonia.
// [New] allocates on any [Device], and [Copy] moves elements between them.
//
// Tensors may be shared between goroutines; access to their elements needs the
// same care as that to a slice.
package tensor
