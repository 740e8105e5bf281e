#!/usr/bin/env bash
# Builds the doubles of the CUDA driver and of NCCL in build/gpu, and checks our declarations of
# both against the real ones.
set -euo pipefail
cd "$(dirname "$0")/.."

sdk=$(scripts/gpu-sdk.sh)
cmake -S tests/gpu -B build/gpu -G Ninja --log-level=WARNING -DGPU_SDK="$sdk"
cmake --build build/gpu
# conda-forge's libnccl needs the libstdc++ beside it.
LD_LIBRARY_PATH=$sdk/lib build/gpu/abi_check "$sdk/lib/stubs/libcuda.so" "$sdk/lib/libnccl.so.2"
