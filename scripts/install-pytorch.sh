#!/usr/bin/env bash
# Installs conda-forge's PyTorch for the interop tests and the benchmark, if it is missing.
set -euo pipefail

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d/pytorch

"$prefix/bin/python" -c 'import numpy, safetensors, torch, transformers' 2>/dev/null && exit
if ! command -v micromamba >/dev/null; then
  echo "PyTorch is installed with micromamba, which is not on PATH." >&2
  echo "Install it: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
  exit 1
fi
echo "Installing pytorch-cpu, safetensors and transformers from conda-forge into $prefix" >&2
micromamba create --yes --quiet --prefix "$prefix" \
  --override-channels --channel conda-forge 'pytorch-cpu>=2.14,<3' numpy safetensors 'transformers>=5,<6'
