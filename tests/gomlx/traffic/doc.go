// Package traffic counts what crosses between the host and the device, and the calls of NCCL, while
// package gomlxddp trains on XLA. Its tests need the tag xla, and scripts/xla-shim.sh.
package traffic
