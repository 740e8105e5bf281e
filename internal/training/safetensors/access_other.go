//go:build !unix

package safetensors

// isWriteDenied leaves the decision to the file's mode.
func isWriteDenied(string) bool { return false }
