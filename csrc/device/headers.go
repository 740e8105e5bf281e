//go:build cgo

// Package device holds the C++ interface of devices. It has no Go API.
package device

import (
	"embed"

	_ "github.com/goc10d/goc10d/csrc/kernels" // for its headers
)

// Embedding the headers makes an edit to one rebuild the packages that import this one.
//
//go:embed *.h
var _ embed.FS
