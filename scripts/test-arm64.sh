#!/usr/bin/env bash
# Cross-builds the C++ library and the Go packages for linux/arm64, and tests them under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly build=build/cmake-arm64 triple=aarch64-linux-gnu

scripts/install-packages.sh "g++-$triple" qemu-user googletest

cmake -S . -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli \
  --toolchain cmake/linux-arm64.cmake
cmake --build "$build"
ctest --test-dir "$build" --output-on-failure --no-tests=error --progress -j "$(nproc)"

export GOARCH=arm64 CGO_ENABLED=1 CC=$triple-gcc CXX=$triple-g++ QEMU_LD_PREFIX=/usr/$triple
go build ./...
# An emulated test cannot start an arm64 process, so only those whose ranks are goroutines run.
go test -exec qemu-aarch64 ./tensor ./internal/tensorutil
go test -exec qemu-aarch64 -run '^Test(Conformance|OracleCollectives)$/^threaded$' ./tests/integration
