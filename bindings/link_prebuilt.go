//go:build cgo && goc10d_prebuilt

package bindings

// #cgo pkg-config: goc10d
import "C"
