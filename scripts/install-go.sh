#!/usr/bin/env bash
# If Go is absent or older than go.mod asks, installs a toolchain in $GOC10D_TOOLS/go, which the
# Makefile puts first on PATH. It comes from the module proxy, verified by the checksum database.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly version=1.27.3
readonly target=${GOC10D_TOOLS:?run this through make setup}/go

needed=$(awk '$1 == "go" { print $2 }' go.mod)
found=$(go env GOVERSION 2>/dev/null || true)
if [[ $found =~ go([0-9.]+) ]] && printf '%s\n' "$needed" "${BASH_REMATCH[1]}" | sort -C -V; then
  exit 0
fi

# Any Go can download a module, even Debian's old one.
command -v go >/dev/null || scripts/install-packages.sh golang-go

echo "go.mod needs Go $needed or later: installing Go $version in $target"
mkdir -p "$GOC10D_TOOLS"
scratch=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
module=golang.org/toolchain@v0.0.1-go$version.$(go env GOHOSTOS)-$(go env GOHOSTARCH)
GOPATH=$scratch GOMODCACHE=$scratch/mod GOFLAGS=-modcacherw go mod download "$module"

# A module can hold neither executable bits nor nested go.mod files. The go command restores
# both in the same way when it switches toolchains.
toolchain=$scratch/mod/$module
chmod -R +x "$toolchain/bin" "$toolchain/pkg/tool"
find "$toolchain" -name _go.mod -execdir cp _go.mod go.mod ';'
rm -rf "$target"
mv "$toolchain" "$target"
echo "To use it outside make: export PATH=\"$target/bin:\$PATH\""
