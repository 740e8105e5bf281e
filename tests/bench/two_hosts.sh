#!/bin/sh
# Usage: two_hosts.sh C10D RANKS_PER_HOST PROGRAM [ARGUMENT]...
# Runs a job on two network namespaces, joined by a veth pair, which end with it.
set -eu

# The script enters each namespace in turn. Descriptor 3 keeps the first one alive.
case $1 in
  --in-first)
    shift
    exec unshare --net "$0" --in-second "$@" 3</proc/$$/ns/net
    ;;
  --in-second) shift ;;
  *) exec unshare --net "$0" --in-first "$@" ;;
esac

c10d=$1
ranks=$2
shift 2
first=/proc/$$/fd/3

bring_up() { printf 'link set lo up\naddress add %s/24 dev eth0\nlink set eth0 up\n' "$1"; }
ip link add eth0 type veth peer name eth0 netns "$first"
bring_up 192.0.2.1 | nsenter --net="$first" ip -batch -
bring_up 192.0.2.2 | ip -batch -

set -- --no-label -n "$ranks" --nnodes 2 --master-addr 192.0.2.1 "$@"
"$c10d" run --node-rank 1 "$@" &
nsenter --net="$first" "$c10d" run --node-rank 0 "$@"
wait $!
