#!/usr/bin/env bash
# Usage: apidiff.sh COMMIT
# Fails if the working tree breaks the Go API, the C ABI, or the commands, flags and environment
# variables of that commit. Additions pass, and so do the breaks that CHANGELOG.md lists.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly apidiff_version=v0.0.0-20261211212107-2c960c75c82f header=csrc/capi/goc10d.h
commit=$(git rev-parse --verify "${1:?usage: make apidiff BASE=COMMIT}^{commit}")
readonly work=$PWD/build/apidiff
readonly base=$work/$commit

unpack_base() {
  [[ -d $base ]] && return
  rm -rf "$base.new"
  mkdir -p "$base.new"
  # Nobody imports these, and whatever the base lacks counts as an addition.
  git archive "$commit" -- . :!examples :!tests | tar -x -C "$base.new"
  mv "$base.new" "$base"
}

# Prints the incompatible changes outside internal/.
go_api_breaks() {
  # Like any tool that reads Go's export data, it must be built by the Go in use.
  local bin module
  bin=${GOC10D_TOOLS:?run this through make apidiff}/apidiff-$apidiff_version-$(go env GOVERSION)
  [[ -x $bin/apidiff ]] || GOBIN=$bin go install "golang.org/x/exp/cmd/apidiff@$apidiff_version"
  module=$(go list -m)
  [[ -s $base/go.api ]] || (cd "$base" && "$bin/apidiff" -m -w go.api "$module")
  "$bin/apidiff" -m -incompatible "$base/go.api" "$module" 2> >(sed '/^Ignoring internal/d' >&2)
}

# Usage: list_symbols SOURCES BUILD_FOLDER
list_symbols() {
  cmake -S "$1" -B "$2" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
    -DGOC10D_BUILD_TESTS=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Gloo=ON >&2
  cmake --build "$2" >&2
  nm --dynamic --defined-only --format=just-symbols "$2/libgoc10d.so" | sort >"$2/symbols"
}

c_abi_breaks() {
  go run ./tests/cabi "$base/$header" "$header"
  list_symbols "$base" "$base/build"
  list_symbols . "$work/build"
  comm -23 "$base/build/symbols" "$work/build/symbols" | sed 's/^/- no longer exported: /'
}

# Runs the base's own C program, compiled against the base's header, on the library of today.
c_program_breaks() {
  git show "$commit:tests/cpp/all_reduce_in_c.c" |
    cc -xc - -I"$base/${header%/*}" -o "$work/old_program" -pthread \
      -L"$work/build" -Wl,-rpath,"$work/build" -lgoc10d
  "$work/old_program" >&2 || echo "- the C program of $commit fails on this library"
}

command_line_breaks() {
  scripts/cli-facts.sh "$base" >"$base/cli.facts"
  scripts/cli-facts.sh . >"$work/cli.facts"
  comm -23 "$base/cli.facts" "$work/cli.facts" | sed 's/^/- no longer: /'
}

unpack_base
{
  go_api_breaks
  c_abi_breaks
  c_program_breaks
  command_line_breaks
} >"$work/breaks"
tests/compat/check-breaks.sh CHANGELOG.md <"$work/breaks"
echo "The Go API, the C ABI, the commands, flags and variables are compatible with $1," \
  "but for $(wc -l <"$work/breaks") break(s) that CHANGELOG.md lists."
