#!/bin/sh
# Usage: two_hosts.sh LINK LAUNCHER RANKS_PER_HOST [ARGUMENT]...
# Runs a job on two network namespaces, which end with it. LINK is "veth", a rate such as
# "100mbit" for each direction, or the program in the folder delay.
# LAUNCHER is c10d, or Open MPI's mpirun.
set -eu
rate=

# The script enters each namespace in turn. Descriptor 3 keeps the first one alive.
case $1 in
  --rsh) # how mpirun reaches the first host, which must have a name of its own
    shift 2
    exec nsenter --net="$FIRST" unshare --uts sh -c "hostname first && $*"
    ;;
  --in-first)
    shift
    exec unshare --net "$0" --in-second "$@" 3</proc/$$/ns/net
    ;;
  --in-second)
    link=$2
    shift 2
    case $link in
      veth) ;;
      *bit) rate=$link ;;
      *) exec "$link" near far "$0" --linked "$@" ;;
    esac
    ip link add near type veth peer name far
    ;;
  --linked) shift ;;
  *) exec unshare --net "$0" --in-first "$@" ;;
esac

launcher=$1
ranks=$2
shift 2
export FIRST=/proc/$$/fd/3

bring_up() { printf 'link set lo up\naddress add %s/24 dev %s\nlink set %s up\n' "$2" "$1" "$1"; }
ip link set far netns "$FIRST"
bring_up far 192.0.2.1 | nsenter --net="$FIRST" ip -batch -
bring_up near 192.0.2.2 | ip -batch -
if [ -n "$rate" ]; then
  # The bucket holds only two frames, so an idle link saves up next to nothing.
  shape() { echo "qdisc add dev $1 root tbf rate $rate burst 3200 limit 4mb"; }
  shape far | nsenter --net="$FIRST" tc -batch -
  shape near | tc -batch -
fi

case $launcher in
  *mpirun*)
    "$launcher" --mca plm_rsh_agent "$(realpath "$0") --rsh" -H "192.0.2.2:$ranks,192.0.2.1:$ranks" "$@"
    ;;
  *)
    C10D_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d " ")
    export C10D_TOKEN
    set -- --no-label -n "$ranks" --nnodes 2 --master-addr 192.0.2.1 "$@"
    "$launcher" run --node-rank 1 "$@" &
    nsenter --net="$FIRST" "$launcher" run --node-rank 0 "$@"
    wait $!
    ;;
esac
