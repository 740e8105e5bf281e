// Package bindings calls the C interface of goc10d. It converts arguments,
// makes one call and converts the result; package c10d holds all policy, and
// is the one to use.
//
// By default the C++ sources are compiled in. With the build tag
// goc10d_prebuilt, the installed library is linked instead. Without cgo every
// function fails with [Unavailable].
package bindings
