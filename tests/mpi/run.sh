#!/usr/bin/env bash
# Checks third_party/mpi_abi.h against the headers that scripts/install-mpi.sh installs.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d
debian=$(pkg-config --variable=libdir ompi-c)/..

# Usage: check PREFIX HEADER LIBRARY
check() {
  mkdir -p build
  g++ -std=c++17 -Wall -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -DHEADER="\"$2\"" -I. \
    -isystem "$1/include" tests/mpi/abi_check.cc -o build/mpi_abi_check \
    -L"$1/lib" -Wl,-rpath,"$1/lib" -Wl,--allow-shlib-undefined -l"$3" -ldl
  build/mpi_abi_check
  echo "ok  $1/include/$2"
}

check "$(realpath "$debian")" mpi.h mpi
check "$tools/openmpi5" mpi.h mpi
check "$tools/mpich5" mpi.h mpi
check "$tools/mpich5" mpi_abi.h mpi_abi
