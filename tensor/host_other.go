//go:build !linux

package tensor

func checkHostMemory(int) error { return nil }
