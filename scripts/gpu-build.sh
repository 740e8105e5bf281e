#!/usr/bin/env bash
# Builds the doubles of the CUDA driver and of NCCL in build/gpu, and checks our declarations of
# both against the real ones, and our PTX against its source and NVIDIA's assembler.
set -euo pipefail
cd "$(dirname "$0")/.."

sdk=$(scripts/gpu-sdk.sh)
cmake -S tests/gpu -B build/gpu -G Ninja --log-level=WARNING -DGPU_SDK="$sdk"
cmake --build build/gpu
# conda-forge's libnccl needs the libstdc++ beside it.
LD_LIBRARY_PATH=$sdk/lib build/gpu/abi_check "$sdk/lib/stubs/libcuda.so" "$sdk/lib/libnccl.so.2"

readonly header=csrc/device/drivers/cuda_kernels_ptx.h ptx=build/gpu/kernels.ptx
scripts/ptx.sh build/gpu
if ! cmp -s "$header" build/gpu/cuda_kernels_ptx.h; then
  echo "$header does not match its source: run go generate ./csrc/..." >&2
  exit 1
fi
sed -e '1,/R"ptx(/d' -e '/^)ptx"/,$d' "$header" >"$ptx"
# The assembler may fuse a multiplication and an addition that name no rounding.
if grep -E '^(fma|mad|min|max)\..*f(32|64) |^(add|sub|mul)\.f|\.(approx|full|ftz)\b' "$ptx" >&2; then
  echo "These instructions of the PTX may give other bits than the host's." >&2
  exit 1
fi
for architecture in sm_75 sm_90 sm_120; do
  report=$("$sdk/bin/ptxas" --verbose --warning-as-error -arch "$architecture" -o build/gpu/kernels.cubin "$ptx" 2>&1) ||
    { echo "$report" >&2 && exit 1; }
  if grep -E '\b[1-9][0-9]* bytes (cumulative stack|stack frame|spill)' <<<"$report" >&2; then
    echo "On $architecture a kernel keeps registers in memory, which multiplies the bytes that it moves." >&2
    exit 1
  fi
done
