package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

// loopbackOnly returns the words that run a command in a network namespace of
// its own, where MPI finds no interface but loopback; or nil if that is not permitted.
func loopbackOnly() []string {
	wrapper := []string{"unshare", "-n", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	if exec.Command(wrapper[0], slices.Concat(wrapper[1:], []string{"true"})...).Run() != nil {
		return nil
	}
	return wrapper
}

func describeMachine(isolated bool) string {
	network := "the host's network namespace"
	if isolated {
		network = "a network namespace with only loopback"
	}
	return fmt.Sprintf("Hardware: %d cores of %s; %s/%s, %s; in %s.",
		runtime.NumCPU(), processorName(), runtime.GOOS, runtime.GOARCH, runtime.Version(), network)
}

func processorName() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, name, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(name)
		}
	}
	return "an unnamed processor"
}
