#!/bin/sh
# Runs every fuzz target in turn, each for the time given. Further arguments go to `go test`.
set -eu

time=$1
shift
cd "$(dirname "$0")/.."

git grep --untracked -Eo '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ target; do
	echo "$target in $file"
	go test -C "$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "$time" "$@" </dev/null
done
