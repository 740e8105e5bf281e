#!/usr/bin/env bash
# Unpacks promtool from Debian's prometheus, if it is missing. Installing that package would start a
# server, and conda-forge's has no promtool.
set -euo pipefail

bin=${XDG_CACHE_HOME:-$HOME/.cache}/goc10d/promtool

PATH=$bin:$PATH command -v promtool >/dev/null && exit
if ! command -v apt-get >/dev/null; then
  echo "This is not a Debian system. Put promtool, which comes with Prometheus, on PATH." >&2
  exit 1
fi
as_root=()
((EUID == 0)) || as_root=(sudo)

echo "Unpacking promtool into $bin"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus; }
if ! download; then # the lists of packages are missing or old
  "${as_root[@]}" apt-get -qq update || true
  download
fi
dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool
install -D usr/bin/promtool "$bin/promtool"
