package main

import (
	"fmt"
	"slices"
	"strconv"
)

const (
	shardingGroup   = "sharding"
	activationBytes = 100_003 * float32Bytes
)

// smallModelBytes is the size of the 2,000 tensors in training/sharding.go and peers/torch_fsdp_bench.py.
const smallModelBytes = 1000 * (4096 + 64) * float32Bytes

// adamWSteps takes the "large" or the "small" model.
func adamWSteps(model, tensors string, bytes int) []comparison {
	peer := func(name, mode string, flags ...string) contender {
		return pytorchScript("PyTorch, "+name, mode+"_step", "torch_fsdp_bench.py", append([]string{mode, "--model", model}, flags...)...)
	}
	ours := func(name, way string) contender { return training("goc10d, "+name, way+"_step", "sharding", model) }
	replicated := []contender{peer("DDP", "ddp", "--fused"), peer("ZeroRedundancyOptimizer", "zero", "--fused")}
	fullyShard := []contender{peer("fully_shard", "fully_shard"), peer("fully_shard, fused", "fully_shard", "--fused")}
	withDDP, wrapped, sharded := ours("DDP", "ddp"), ours("Wrap", "wrap"), ours("New", "new")
	masters, mixedShards := peer("DDP with masters", "ddp", "--fused", "--mixed"), peer("fully_shard, mixed", "fully_shard", "--fused", "--mixed")
	wrappedMixed, shardedMixed := ours("Wrap with masters", "wrap_mixed"), ours("New with Compute", "new_mixed")
	return []comparison{{
		name: "adamw-step-" + model, title: "A whole AdamW step, " + tensors, group: shardingGroup, task: task{op: "adamw_step_" + model, ranks: 2}, sizes: []int{bytes},
		contenders: slices.Concat([]contender{withDDP, wrapped, sharded}, replicated, fullyShard),
		targets: []target{
			ratio{replicated, withDDP, 0}.eachAtLeast(1), ratio{slices.Concat(replicated, fullyShard), wrapped, 0}.eachAtLeast(2.5),
			ratio{fullyShard, sharded, 0}.eachAtLeast(5),
		},
	}, {
		name: "mixed-step-" + model, title: "The same in mixed precision, " + tensors, group: shardingGroup, task: task{op: "mixed_step_" + model, ranks: 2}, sizes: []int{bytes},
		contenders: []contender{wrappedMixed, shardedMixed, masters, mixedShards},
		targets: []target{
			ratio{[]contender{masters, mixedShards}, wrappedMixed, 0}.eachAtLeast(2.5), ratio{[]contender{mixedShards}, shardedMixed, 0}.eachAtLeast(2.5),
		},
	}}
}

func sharding() []comparison {
	pipelined, peersPipeline := training("goc10d, pipeline", "pipeline_step", "pipeline"), pytorchScript(pytorch.name, "pipeline_step", "torch_pipeline_bench.py")
	all := slices.Concat(adamWSteps("large", "160 tensors", modelBytes), adamWSteps("small", "2,000 small tensors", smallModelBytes), []comparison{{
		name: "pipeline", title: "A 1F1B step of 8 microbatches with no arithmetic", group: shardingGroup, task: task{op: "pipeline_step", ranks: 2},
		sizes: []int{activationBytes}, contenders: []contender{pipelined, peersPipeline},
		targets: []target{ratio{[]contender{peersPipeline}, pipelined, 0}.eachAtLeast(1)},
	}})
	for _, ranks := range []int{2, 4, 8} {
		stage1, stage3 := 2+2/float64(ranks), 4/float64(ranks)+2.0/memoryUnits
		all = append(all, shardingMemory("wrap", ranks, 1, stage1), shardingMemory("new", ranks, 1, stage3), shardingMemory("new", ranks, 5, stage3))
	}
	return all
}

const memoryUnits = 20

// shardingMemory takes ZeRO's formula for Adam as a number of models, and for stage 3 with two units more.
func shardingMemory(way string, ranks, scale int, models float64) comparison {
	ours := onlyOnce(training("goc10d", "", "sharding-memory", way, strconv.Itoa(ranks), strconv.Itoa(memoryUnits), strconv.Itoa(scale)))
	name := fmt.Sprintf("memory-%s-%d-ranks-x%d", way, ranks, scale)
	return comparison{
		name: name, title: fmt.Sprintf("Ten steps by %s on %d ranks, with %d times the model", way, ranks, scale), group: shardingGroup,
		task: task{op: name, ranks: ranks}, sizes: []int{scale * modelBytes}, contenders: []contender{ours},
		targets: []target{most("a rank's memory ÷ the formula", ours, func(s sample) float64 { return s.GrownBytes / (models * float64(s.Bytes)) }, 1.15)},
	}
}
