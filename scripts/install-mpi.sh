#!/usr/bin/env bash
# Installs the MPI libraries that the tests run on, where they are missing: Debian's Open MPI 4,
# and conda-forge's Open MPI 5 and MPICH 5, each in a folder of its own.
set -euo pipefail

tools=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d

# Usage: from_conda FOLDER PACKAGE
from_conda() {
  local prefix=$tools/$1
  [[ -x $prefix/bin/mpirun && -f $prefix/include/mpi.h ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "$2 comes from conda-forge, which needs micromamba on PATH." >&2
    exit 1
  fi
  echo "Installing $2 in $prefix"
  micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$2"
}

"$(dirname "$0")/install-packages.sh" openmpi-bin libopenmpi-dev
from_conda openmpi5 'openmpi=5'
from_conda mpich5 'mpich=5'
