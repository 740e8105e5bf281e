#!/usr/bin/env bash
# Usage: build-transformer.sh FOLDER
# Puts there what the tests of tests/gomlx/transformer start: their worker, the same on the adapter
# of the release with which they compare, and the script for PyTorch.
set -euo pipefail
out=$(realpath "${1:?usage: build-transformer.sh FOLDER}")
cd "$(dirname "$0")/.."

readonly release=1bc9aa8 adapter=c10d/ddp/gomlxddp
readonly old=$PWD/build/transformer-$release

# The rest of the library is today's, so that only the adapters are compared. That one has no NewBackend.
mkdir -p "$old"
git archive "$release:$adapter" | tar -x -C "$old"
cp "$adapter/backend.go" "$old"

cd tests/gomlx
cp go.mod "$old/tests.mod"
cp go.sum "$old/tests.sum"
go mod edit -replace "github.com/goc10d/goc10d/$adapter=$old" "$old/tests.mod"
go build -buildvcs=false -ldflags=-s -o "$out/worker" ./transformer/worker
go build -buildvcs=false -ldflags=-s -o "$out/worker-$release" -modfile "$old/tests.mod" ./transformer/worker
cp transformer/ddp.py "$out"
