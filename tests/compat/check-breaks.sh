#!/usr/bin/env bash
# Usage: check-breaks.sh CHANGELOG <BREAKS
# Reads breaks, one to a line, and fails unless the changelog's first section quotes each in backticks.
# The later sections are about older releases, and excuse nothing.
set -euo pipefail

readonly changelog=${1:?usage: check-breaks.sh CHANGELOG <BREAKS}
section=$(awk '/^## / { sections++ } sections == 1' "$changelog")

unlisted=()
while IFS= read -r line || [[ $line ]]; do
  [[ $section == *"\`${line#- }\`"* ]] || unlisted+=("$line")
done
((${#unlisted[@]} > 0)) || exit 0

printf '%s\n' "These changes break programs, and the first section of $changelog does not list them:" \
  "${unlisted[@]}" "CONTRIBUTING.md says how to list a break that is intended." >&2
exit 1
