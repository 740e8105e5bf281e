#!/usr/bin/env bash
# Usage: lint.sh check CMAKE_BUILD_DIR [go|cpp|python|shell]...
#        lint.sh format
# Installs the tools that it needs. A failed check does not stop the others.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly tools=${GOC10D_TOOLS:?run this through make lint or make format}
readonly go_tags=slow,interop,backends,gpu,install,schedulers,paired
failed=()

# Makes a program mean its build from conda-forge. Each version has a folder of its own.
use_conda() {
  local program=$1 version=$2
  local prefix=$tools/$program-$version
  if [[ ! -x $prefix/bin/$program ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "$program $version comes from conda-forge, which needs micromamba on PATH." >&2
      exit 1
    fi
    echo "Installing $program $version in $prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$program=$version"
  fi
  hash -p "$prefix/bin/$program" "$program"
}

use_ruff() { use_conda ruff 0.16.9; }

# golangci-lint cannot read the packages of a Go newer than the one that built it. Building it
# takes minutes, so the prebuilt one serves where it can.
use_golangci_lint() {
  local go_version
  go_version=$(go env GOVERSION)
  if [[ $go_version == go1.26.* ]]; then
    use_conda golangci-lint 2.12.2
    return
  fi
  local version=v2.15.0
  local bin=$tools/golangci-lint-$version-$go_version
  if [[ ! -x $bin/golangci-lint ]]; then
    echo "Building golangci-lint $version in $bin"
    GOBIN=$bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version"
  fi
  hash -p "$bin/golangci-lint" golangci-lint
}

# Sets files to the tracked and new files that match the patterns.
find_files() {
  local file
  files=()
  while IFS= read -r -d '' file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done < <(git ls-files -z --cached --others --exclude-standard -- "$@")
}

check() {
  local name=$1
  shift
  echo "lint: $name"
  "$@" || failed+=("$name")
}

gofmt_is_clean() { ! gofmt -d "$@" 2>&1 | grep ''; }

clang_tidy() {
  printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" clang-tidy-14 --quiet -p "$build_dir" 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
}

lint_module() (cd "$1" && golangci-lint run ./... "${@:2}")

lint_gomlx() (
  export GOTOOLCHAIN=${GOMLX_TOOLCHAIN:?}
  use_golangci_lint && lint_module "$@"
)

check_go() {
  use_golangci_lint
  find_files '*.go'
  check gofmt gofmt_is_clean "${files[@]}"
  check "go vet" go vet ./...
  check "go vet with tags" go vet -tags "$go_tags" ./...
  check "go vet for POSIX" go vet -tags goc10d_posix ./...
  check "go vet without cgo" env CGO_ENABLED=0 go vet ./...
  check "go vet for another system" env CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go vet ./...
  check golangci-lint golangci-lint run --build-tags "$go_tags"
  check "golangci-lint for POSIX" golangci-lint run --build-tags goc10d_posix \
    ./internal/platform ./tests/integration
  local module
  for module in c10d/elastic/etcd tests/elastic examples/farm; do
    check "golangci-lint in $module" lint_module "$module"
  done
  # The collector and the adapter build only from another module.
  check "golangci-lint in tests/metrics" lint_module tests/metrics ../../c10d/metrics
  check "golangci-lint in tests/gomlx" lint_gomlx tests/gomlx --build-tags xla ../../c10d/ddp/gomlxddp
  check "golangci-lint in examples/gomlx" lint_gomlx examples/gomlx
}

check_cpp() {
  scripts/install-packages.sh clang-format-14 clang-tidy-14
  find_files '*.h' '*.c' '*.cc' '*.cu'
  check clang-format clang-format-14 --dry-run --Werror "${files[@]}"
  # Only what CMake compiles has flags to be checked with.
  mapfile -t files < <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$build_dir/compile_commands.json")
  check clang-tidy clang_tidy "${files[@]}"
}

check_python() {
  find_files '*.py'
  ((${#files[@]} > 0)) || return 0
  use_ruff
  use_conda mypy 2.3.0
  check "ruff format" ruff format --quiet --diff "${files[@]}"
  check "ruff check" ruff check --quiet "${files[@]}"
  check mypy mypy "${files[@]}"
}

check_shell() {
  scripts/install-packages.sh shellcheck
  find_files '*.sh' '.ci/*'
  check shellcheck shellcheck "${files[@]}"
}

format() {
  find_files '*.go'
  gofmt -w "${files[@]}"
  scripts/install-packages.sh clang-format-14
  find_files '*.h' '*.c' '*.cc' '*.cu'
  clang-format-14 -i "${files[@]}"
  find_files '*.py'
  ((${#files[@]} > 0)) || return 0
  use_ruff
  ruff format --quiet "${files[@]}"
}

scripts/install-packages.sh git
git rev-parse --git-dir >/dev/null # Without a repository there would be no files to check.

if [[ ${1:-} == format ]]; then
  format
  exit
fi

build_dir=${2:?usage: lint.sh check CMAKE_BUILD_DIR [LANGUAGE]... | lint.sh format}
shift 2
(($# > 0)) || set -- go cpp python shell
for language in "$@"; do
  if ! declare -F "check_$language" >/dev/null; then
    echo "Unknown language '$language': choose among go, cpp, python and shell." >&2
    exit 2
  fi
  "check_$language"
done
if ((${#failed[@]} > 0)); then
  printf 'lint failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
