#!/usr/bin/env bash
# Usage: xla-shim.sh COMMAND [ARGUMENT]...
# Runs a command on the GPU doubles, where GoMLX's backends xla:cuda and xla:cpu are the plug-ins of
# tests/gomlx/shim. With GPU_DOUBLES_DEVICES=0 there is only the second, as on a laptop.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
: "${1:?usage: xla-shim.sh COMMAND [ARGUMENT]...}"
[[ -n ${GPU_DOUBLES:-} ]] || exec "$root/scripts/gpu-doubles.sh" "$0" "$@"

build=$root/build/xla
export GOTOOLCHAIN=${GOMLX_TOOLCHAIN:-${GOTOOLCHAIN:-auto}}
{
  "$root/scripts/install-jax.sh"
  go -C "$root/tests/gomlx" mod download github.com/gomlx/go-xla
  cmake -S "$root/tests/gomlx/shim" -B "$build" -G Ninja --log-level=WARNING \
    -DGPU_SDK="$("$root/scripts/gpu-sdk.sh")" -DGPU_DOUBLES="$GPU_DOUBLES" \
    -DGO_XLA="$(go -C "$root/tests/gomlx" list -m -f '{{.Dir}}' github.com/gomlx/go-xla)" \
    -DPYTHON="${XDG_CACHE_HOME:-$HOME/.cache}/goc10d/jax/bin/python"
  cmake --build "$build"
} >&2
# go-xla would warn that NVIDIA's libraries are not beside the plug-in.
export PJRT_PLUGIN_LIBRARY_PATH=$build PATH=$build/bin:$PATH GOPJRT_CUDA_CHECKS=0
exec "$@"
