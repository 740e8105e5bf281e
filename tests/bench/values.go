package main

import "math/rand/v2"

const valuesGroup = "values"

// values compares each value call with the call on tensors of as many bytes.
func values(seed uint64) []comparison {
	random := rand.New(rand.NewPCG(seed, 3))
	of := func(name, title, op string, ours ...contender) comparison {
		tensors := calling(op, "Tensors")
		c := comparison{
			name: name, title: title + ", 2 ranks on `shm`", group: valuesGroup, task: task{op: op, ranks: 2},
			sizes: drawSizes(random, leastDrawn, mostDrawn, formSizes, 2*float32Bytes), contenders: append([]contender{tensors}, ours...),
		}
		for _, each := range ours {
			c.ratios = append(c.ratios, ratio{[]contender{each}, tensors, 0})
		}
		return c
	}
	slice, small := calling("all_gather_values", "A slice"), calling("all_gather_values_struct", "A struct")

	short := of("values-struct", "`AllGatherValues` of a struct of 32 B", "all_gather", small)
	short.op, short.sizes = "all_gather_values_struct", []int{64}
	short.targets = []target{{what: "µs", figure: func(t table) float64 { return t.micros(small, t.sizes[0]) }, bound: 2, atMost: true}}

	long := of("values-1mib", "`AllGatherValues` of 1 MiB in all, and for each rank", "all_gather", slice,
		calling("all_gather_allocating", "Tensors, with a new dst"))
	long.sizes, long.targets = []int{mib, 2 * mib}, []target{long.ratios[0].eachAtMost(2)}

	return []comparison{
		short, long,
		of("all-gather-values", "`AllGatherValues`", "all_gather", slice,
			calling("all_gather_values_record", "A struct with a slice"), calling("all_gather_values_gob", "A map, by gob")),
		of("gather-values", "`GatherValues`", "gather", calling("gather_values", "A slice")),
		of("broadcast-value", "`BroadcastValue`", "broadcast", calling("broadcast_value", "A slice")),
		of("ping-pong-value", "`SendValue` and `RecvValue`, round trip", "ping_pong", calling("ping_pong_value", "A slice")),
	}
}

// calling makes one call on shm, whichever the task names.
func calling(op, name string) contender {
	c := goc10d(name, "--backend", "shm", "--misalign")
	command := c.command
	c.command = func(t task, sizes []int) []string {
		t.op = op
		return command(t, sizes)
	}
	return c
}
