package main

import (
	"strings"

	"golang.org/x/sys/unix"
)

// confinedTo returns the words that run a command on the first few of this process's cores; 0 means all.
func confinedTo(cores int) []string {
	var allowed unix.CPUSet
	if cores == 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return nil
	}
	var chosen []int
	for cpu := 0; len(chosen) < min(cores, allowed.Count()); cpu++ {
		if allowed.IsSet(cpu) {
			chosen = append(chosen, cpu)
		}
	}
	return []string{"taskset", "--cpu-list", strings.Join(words(chosen), ",")}
}
