// Package interop tests the stores and the rendezvous against real PyTorch.
// The tests are behind the build tag interop; run.sh installs PyTorch and runs them.
package interop
