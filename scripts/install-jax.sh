#!/usr/bin/env bash
# Installs conda-forge's JAX for the CPU, whose XLA the tests of the GoMLX adapter run on, if it is missing.
set -euo pipefail

readonly version=0.10.2
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d/jax

[[ $("$prefix/bin/python" -c 'import jax; print(jax.__version__)' 2>/dev/null) == "$version" ]] && exit
if ! command -v micromamba >/dev/null; then
  echo "JAX comes from conda-forge, which needs micromamba on PATH." >&2
  exit 1
fi
echo "Installing JAX $version in $prefix"
micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "jax=$version" "jaxlib=$version=cpu*"
