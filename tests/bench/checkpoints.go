package main

import "strconv"

const (
	checkpointGroup = "checkpoints"
	// stateBytes is the model with the two moments of Adam.
	stateBytes = 3 * modelBytes
	// These are the other states that are read: 4096 short tensors, and 3 long ones.
	smallStateBytes = 4096 * 1024 * float32Bytes
	largeStateBytes = 3 * 20_000_000 * float32Bytes
)

var convertedSizes = []int{1024 * float32Bytes, 250_007 * float32Bytes, 10_000_019 * float32Bytes}

func checkpoints() []comparison {
	fullyShard := func(name, op string) contender {
		return pytorchScript(name, op, "torch_fsdp_bench.py", "fully_shard", "--checkpoints")
	}
	bothFormats := func(op string) []contender {
		return []contender{fullyShard("PyTorch, pickles", "dcp_"+op), fullyShard("PyTorch, safetensors", "dcp_safetensors_"+op)}
	}
	compare := func(name, title, op string, size int, bound float64, peers ...contender) comparison {
		if peers == nil {
			peers = []contender{pytorchScript("PyTorch", op, "torch_checkpoint_bench.py")}
		}
		ours := training("goc10d", op, "checkpoint")
		return comparison{
			name: name, title: title, group: checkpointGroup, task: task{op: op, ranks: 2}, sizes: []int{size},
			contenders: append([]contender{ours}, peers...), targets: []target{ratio{peers, ours, 0}.eachAtLeast(bound)},
		}
	}
	convert := compare("convert", "Convert from float32 to bfloat16 and back", "convert", 0, 1)
	convert.sizes = convertedSizes
	return []comparison{
		compare("save-sharded", "SaveSharded, 480 tensors", "save", stateBytes, 1.5, bothFormats("save")...),
		compare("load-sharded", "LoadSharded, 480 tensors", "load", stateBytes, 2, bothFormats("load")...),
		compare("saver", "The pause for Saver.Save, 480 tensors", "background_save", stateBytes, 1),
		compare("read", "Open, and Read of each rank's half, 480 tensors", "read", stateBytes, 1),
		compare("read-plain", "The same from a file like the peer's, without checksums", "read_plain", stateBytes, 1),
		compare("read-small", "Open and Read, 4096 small tensors", "read_small", smallStateBytes, 1),
		compare("read-large", "Open and Read, 3 large tensors", "read_large", largeStateBytes, 1),
		convert,
		compare("stop-requested", "StopRequested, against the same vote in PyTorch", "stop_requested", float32Bytes, 1),
		checkpointMemory(1), checkpointMemory(10),
	}
}

func checkpointMemory(scale int) comparison {
	times := strconv.Itoa(scale)
	ours := onlyOnce(training("goc10d", "", "checkpoint-memory", times))
	return comparison{
		name: "checkpoint-memory-" + times, title: "SaveSharded, LoadSharded and Read of " + times + " times the state", group: checkpointGroup,
		task: task{op: "checkpoint_memory_" + times, ranks: 2}, sizes: []int{scale * stateBytes}, contenders: []contender{ours},
		targets: []target{most("a rank's memory beyond its tensors, MiB", ours, func(s sample) float64 { return s.GrownBytes / mib }, 64)},
	}
}
