#!/usr/bin/env bash
# Usage: gpu-doubles.sh COMMAND [ARGUMENT]...
# Runs a command with the doubles of the CUDA driver and of NCCL in place of the real ones.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/gpu-build.sh" >&2
export GPU_DOUBLES=$root/build/gpu/doubles
export LD_LIBRARY_PATH=$GPU_DOUBLES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "${@:?usage: gpu-doubles.sh COMMAND [ARGUMENT]...}"
