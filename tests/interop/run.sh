#!/bin/sh
# Runs the tests against real PyTorch, which it first installs if need be.
# Arguments go to `go test`.
set -eu

cd "$(dirname "$0")"
../../scripts/install-pytorch.sh
# A mixed group needs one generation of Gloo on both sides, and Debian's two packages share one.
../../scripts/install-packages.sh python3-torch libgloo-dev

PATH=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d/pytorch/bin:$PATH
exec go test -tags interop,gloo -timeout 20m -count=1 "$@" .
