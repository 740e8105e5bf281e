package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
)

const (
	network    = "network"
	delayGroup = "tcp-delay"
)

func openMPIOverTCP(name, subnet string) mpiLibrary {
	return openMPI(name, openMPI4.compiler, openMPI4.launcher, "tcp --mca btl_tcp_if_include "+subnet)
}

var overLoopback = openMPIOverTCP("Open MPI 4 over TCP", "lo")

func networkPaired() pairing {
	p := pairing{
		group: network, prefix: "tcp-", title: "2 ranks on `fabric`, over TCP", backend: "fabric", libraries: []mpiLibrary{overLoopback},
		sizes: drawnSizes, bounds: []bound{meanOfCalls(1.15), lowestSize("of all", 0, math.MaxInt, 0.85)},
	}
	for _, c := range sizedCalls {
		if c.op != "all_reduce_async" {
			p.calls = append(p.calls, call{c.op, c.title, 1})
		}
	}
	return p
}

// overTCP returns what cannot be paired: ranks that outnumber the cores, and those on two hosts.
func overTCP(seed uint64) []comparison {
	ours, peer := goc10d("goc10d, fabric", "--backend", "fabric", "--misalign"), overLoopback.fromC()
	return []comparison{{
		name: "tcp-ranks-8", title: "`AllReduce` over TCP, 8 ranks on 2 cores", task: task{op: "all_reduce", ranks: 8, cores: 2},
		sizes:      drawSizes(rand.New(rand.NewPCG(seed, 1)), leastDrawn, mostDrawn, drawnSizes, float32Bytes),
		contenders: []contender{ours, peer}, ratios: []ratio{{[]contender{peer}, ours, 0}},
	}, delayed("tcp-delay-all-reduce", "`AllReduce`", "all_reduce"), delayed("tcp-delay-ping-pong", "A round trip", "ping_pong")}
}

func delayed(name, call, op string) comparison {
	const link, long = buildDir + "delay", 10_000_004
	library := openMPIOverTCP("Open MPI 4 on two hosts", "192.0.2.0/24")
	peer := under(func(t task) []string {
		start := []string{"tests/bench/two_hosts.sh", link, library.launcher, strconv.Itoa(t.ranks / 2)}
		return slices.Concat(start, library.flags, library.crowdedFlags)
	}, library.program())
	peer.namespace = true
	ours := onTwoHosts(link, "fabric")
	return comparison{
		name: name, group: delayGroup, title: call + " between two hosts, 1 ms apart", task: task{op: op, ranks: 2}, sizes: []int{8, 100_004, long},
		contenders: []contender{onlyOnce(ours), onlyOnce(peer)}, ratios: []ratio{{[]contender{peer}, ours, 0}},
		targets: []target{ratio{[]contender{peer}, ours, long}.eachAtLeast(1)},
	}
}
