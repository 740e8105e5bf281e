// Package gpu tests the CUDA and NCCL code. With the tag gpu, the same tests
// run against doubles of the two libraries (make test-gpu-doubles) and on real
// GPUs (make gpu-tests). Those that inject faults need the doubles.
package gpu
