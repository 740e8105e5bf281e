// Package interop tests the stores, the rendezvous and mixed groups against real PyTorch.
// The tests are behind the build tag interop; run.sh installs PyTorch and runs them.
package interop
