// Package gpu tests the CUDA and NCCL code. With the tag gpu, the same tests
// run against doubles of the two libraries (make test-gpu-doubles) and on real
// GPUs (make gpu-tests). Those that inject faults need the doubles.
//
// The doubles compute real results on asynchronous streams, and run the kernels' source on the host. They crash on a dereferenced
// device address, and report a wrong context or device, freed memory, and NCCL calls that differ between ranks. Through
// internal/testing/gpudoubles a test counts leaks, launches and bytes, and injects errors and stalls.
//
// A test starts its ranks with inProcesses, and gives each a GPU with gpuOf.
package gpu
