//go:build !amd64

package flight

const hasCycles = false

func cycles() uint64 { return 0 }
