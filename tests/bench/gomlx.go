package main

import "os"

const gomlxGroup = "gomlx"

// onGoMLX is one line of the output of tests/gomlx/bench, which needs the newer Go that the Makefile names.
func onGoMLX(name, op string) contender {
	const path = buildDir + "gomlx"
	return contender{
		name: name, needs: "Go 1.27",
		build:   []string{"env", "GOTOOLCHAIN=" + os.Getenv("GOMLX_TOOLCHAIN"), "go", "-C", "tests/gomlx", "build", "-o", "../../" + path, "./bench"},
		command: func(task, []int) []string { return []string{path} },
		keeps:   func(s sample) bool { return s.Op == op },
	}
}

func gomlx() []comparison {
	// The adapter's time over that of GoMLX alone may be at most bound.
	beside := func(op, title string, bound float64, ours ...contender) comparison {
		alone := onGoMLX("GoMLX alone", op+"_alone")
		c := comparison{
			name: "gomlx-" + op, title: title, group: gomlxGroup, task: task{op: "gomlx_" + op, ranks: 2}, sizes: []int{0},
			contenders: append(ours, alone),
		}
		for _, each := range ours {
			c.targets = append(c.targets, ratio{[]contender{each}, alone, 0}.eachAtMost(bound))
		}
		return c
	}
	return []comparison{
		beside("steps", "Ten GoMLX steps, 61 rows per rank", 1.15,
			onGoMLX("Shard", "steps_shard"), onGoMLX("Sample", "steps_sample"), onGoMLX("Sample, WrapSharded", "steps_sharded")),
		beside("eval", "A GoMLX evaluation of ten batches", 0.65, onGoMLX("DDP.Eval", "eval")),
		beside("save", "A GoMLX checkpoint", 1.15, onGoMLX("DDP.Save", "save"), onGoMLX("DDP.Save, WrapSharded", "save_sharded")),
	}
}
