#!/usr/bin/env bash
# Packs the GPU tests as build/goc10d-gpu-tests.tar.gz, for a machine that has GPUs and no Go.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly name=goc10d-gpu-tests most_bytes=50000000
readonly bundle=build/$name

scripts/gpu-build.sh
rm -rf "$bundle"
mkdir -p "$bundle"
go test -c -tags gpu -ldflags=-s -o "$bundle/gpu.test" ./tests/gpu
go build -ldflags=-s -o "$bundle/c10d" ./cmd/c10d
cp build/gpu/nccl_bench tests/gpu/run.sh tests/gpu/gomlx.sh "$bundle"

export GOTOOLCHAIN=${GOMLX_TOOLCHAIN:?run this through make gpu-tests}
scripts/build-transformer.sh "$bundle"
go -C tests/gomlx test -c -ldflags=-s -o "$PWD/$bundle/transformer.test" ./transformer

tar -C build -czf "$bundle.tar.gz" "$name"
bytes=$(stat -c %s "$bundle.tar.gz")
if ((bytes >= most_bytes)); then
  echo "The bundle has $bytes bytes, and must stay under $most_bytes." >&2
  exit 1
fi
echo "Unpack $bundle.tar.gz ($bytes bytes) on a machine with GPUs, and run $name/run.sh and $name/gomlx.sh"
