#!/usr/bin/env bash
# Usage: test-arm64.sh [build]
# Cross-builds the C++ library and the Go packages for linux/arm64, and without an argument tests
# them under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly build=build/cmake-arm64 triple=aarch64-linux-gnu

scripts/install-packages.sh "g++-$triple" qemu-user googletest

cmake -S . -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli \
  --toolchain cmake/linux-arm64.cmake
cmake --build "$build"
export GOARCH=arm64 CGO_ENABLED=1 CC=$triple-gcc CXX=$triple-g++ QEMU_LD_PREFIX=/usr/$triple
go build ./...
[[ ${1:-} != build ]] || exit 0

ctest --test-dir "$build" --output-on-failure --no-tests=error --progress -j "$(nproc)"
# An emulated test cannot start an arm64 process, so only those whose ranks are goroutines run.
go test -exec qemu-aarch64 ./tensor ./internal/memory/tensorutil
go test -exec qemu-aarch64 -run '^Test(Conformance|OracleCollectives)$/^threaded$' ./tests/integration
