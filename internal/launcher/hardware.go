package launcher

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
	"github.com/goc10d/goc10d/tensor"
)

// ParseRanks reads a number of ranks, or counts the hardware that text names.
func ParseRanks(text string) (int, error) {
	switch text = strings.ToLower(text); text {
	case "cpu":
		return cores(), nil
	case "auto", "gpu":
		gpus, err := tensor.Devices("cuda")
		if err == nil {
			return len(gpus), nil
		} else if text == "gpu" {
			return 0, fmt.Errorf("%w; write a number, or auto to count the cores where there is no GPU", err)
		}
		return cores(), nil
	}
	n, err := flagvalue.ParseInt(text)
	if err != nil {
		return 0, fmt.Errorf("%w, auto, cpu or gpu", err)
	}
	return n, nil
}

// cores returns how many cores this process can keep busy. GOMAXPROCS alone would not
// do: it rounds a container's limit up, to at least 2, and a variable overrides it.
func cores() int {
	n := min(runtime.NumCPU(), runtime.GOMAXPROCS(0))
	if quota := bindings.CPUQuota(); quota > 0 {
		return min(n, max(1, int(quota)))
	}
	return n
}
