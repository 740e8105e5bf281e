#!/bin/sh
# Runs the tests against real PyTorch, which it first installs if need be.
# Arguments go to `go test`.
set -eu

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d/pytorch

if ! "$prefix/bin/python" -c 'import numpy, safetensors, torch' 2>/dev/null; then
	if ! command -v micromamba >/dev/null; then
		echo "The interop tests install PyTorch with micromamba, which is not on PATH." >&2
		echo "Install it: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
		exit 1
	fi
	echo "Installing pytorch-cpu and safetensors from conda-forge into $prefix"
	micromamba create --yes --quiet --prefix "$prefix" \
		--override-channels --channel conda-forge 'pytorch-cpu>=2.14,<3' numpy safetensors
fi

cd "$(dirname "$0")"
# A mixed group needs one generation of Gloo on both sides, and Debian's two packages share one.
../../scripts/install-packages.sh python3-torch libgloo-dev
PATH=$prefix/bin:$PATH
exec go test -tags interop,gloo -timeout 20m -count=1 "$@" .
