package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// A sample is one line of a contender's output.
type sample struct {
	Bytes  int     `json:"bytes"`
	Micros float64 `json:"us"`
	Allocs int     `json:"allocs"`
	Memory string  `json:"memory"`
}

// timings are one contender's samples by size, one for each round.
type timings struct {
	name   string
	bySize map[int][]sample
}

// run gives the contenders turns, so that a drifting machine treats all alike. Ours comes first.
func (c comparison) run(p plan, wrapper []string) ([]timings, error) {
	contenders := []contender{c.ours}
	for _, peer := range c.peers {
		if peer.fits == nil || peer.fits(p) {
			contenders = append(contenders, peer)
		} else {
			log.Printf("%s cannot run this op, these sizes or this many ranks", peer.name)
		}
	}
	all := make([]timings, len(contenders))
	for i, each := range contenders {
		name, err := each.prepare()
		if err != nil {
			return nil, fmt.Errorf("build %s, which needs %s: %w", each.name, each.needs, err)
		}
		all[i] = timings{name: name, bySize: map[int][]sample{}}
	}
	for round := range p.rounds {
		log.Printf("round %d of %d", round+1, p.rounds)
		for i, each := range contenders {
			samples, err := each.measure(p, wrapper)
			if err != nil {
				return nil, fmt.Errorf("run %s: %w", each.name, err)
			}
			for _, s := range samples {
				all[i].bySize[s.Bytes] = append(all[i].bySize[s.Bytes], s)
			}
		}
	}
	return all, nil
}

// prepare builds the contender and returns its name with its version.
func (c contender) prepare() (string, error) {
	if _, err := output(c.build, c.env); err != nil || c.version == nil {
		return c.name, err
	}
	text, err := output(c.version, c.env)
	line, _, _ := strings.Cut(string(text), "\n")
	return c.name + " " + line[strings.LastIndexByte(line, ' ')+1:], err
}

func (c contender) measure(p plan, wrapper []string) ([]sample, error) {
	text, err := output(slices.Concat(wrapper, c.command(p)), c.env)
	if err != nil {
		return nil, err
	}
	return c.parse(text, p.sizes)
}

func (c contender) parse(text []byte, want []int) ([]sample, error) {
	var samples []sample
	var sizes []int
	for line := range bytes.Lines(text) {
		var s sample
		if err := json.Unmarshal(line, &s); err != nil || s.Micros <= 0 {
			return nil, fmt.Errorf("it printed %q, which is not a timing", line)
		}
		if c.keeps == nil || c.keeps(s) {
			samples, sizes = append(samples, s), append(sizes, s.Bytes)
		}
	}
	if !slices.Equal(sizes, want) {
		return nil, fmt.Errorf("it timed sizes %v, not %v", sizes, want)
	}
	return samples, nil
}

func output(args, env []string) ([]byte, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = os.Stderr
	return cmd.Output()
}
