//go:build cgo && !goc10d_prebuilt

package bindings

// #cgo CPPFLAGS: -I${SRCDIR}/../csrc/capi
import "C"

import _ "github.com/goc10d/goc10d/csrc/capi" // the library, and its header
