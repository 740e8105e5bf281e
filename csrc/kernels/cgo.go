// Package kernels compiles the C++ reduction kernels. It has no Go API: a package whose C++
// includes these headers imports it for effect.
package kernels

// #cgo CXXFLAGS: -std=c++17 -O2 -g0 -I${SRCDIR}/..
import "C"

import "embed"

// Go's build cache does not track headers across packages. Embedding them makes an edit rebuild
// every direct importer; the linker drops the data.
//
//go:embed *.h
var _ embed.FS
