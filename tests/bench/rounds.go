package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

// outclassed is how many times as slow as the fastest library another must be
// for one round to settle it: more than any drift of the machine.
const outclassed = 10

// A sample is one line of a contender's output.
type sample struct {
	Op     string  `json:"op"`
	Bytes  int     `json:"bytes"`
	Micros float64 `json:"us"`
	Allocs float64 `json:"allocs"`
	Memory string  `json:"memory"`

	// From the probe.
	CgoCalls, BusyPercent, GrownBytes float64

	curve []progress // of examples/gpt
}

// An entry is a contender at a task. Comparisons that have one in common share its samples.
type entry struct {
	contender
	task
	label   string           // its name, with its version
	sizes   []int            // that it has yet to time
	samples map[int][]sample // by size, one for each round
}

// A table is a comparison with its entries, by their contenders' names.
type table struct {
	comparison
	entries map[string]*entry
}

// micros returns the median round, or NaN if there was none.
func (t table) micros(c contender, size int) float64 {
	var times []float64
	if e := t.entries[c.name]; e != nil {
		for _, s := range e.samples[size] {
			times = append(times, s.Micros)
		}
	}
	return median(times)
}

func median(times []float64) float64 {
	if len(times) == 0 {
		return math.NaN()
	}
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}

func (t table) fastest(contenders []contender, size int) float64 {
	least := math.Inf(1)
	for _, c := range contenders {
		least = min(least, t.micros(c, size))
	}
	return least
}

// measureAll gives the contenders turns, so that a drifting machine treats all alike.
func measureAll(comparisons []comparison, rounds int, wrapper []string) ([]table, error) {
	tables, entries := enter(comparisons, wrapper != nil)
	setup := outputs{}
	for _, e := range entries {
		if err := e.prepare(setup); err != nil {
			return nil, fmt.Errorf("prepare %s, which needs %s: %w", e.name, e.needs, err)
		}
	}
	for round := 0; round < rounds && len(entries) > 0; round++ {
		log.Printf("round %d of %d", round+1, rounds)
		runs := outputs{}
		for _, e := range entries {
			if err := e.measure(runs, wrapper); err != nil {
				return nil, fmt.Errorf("run %s at %s: %w", e.name, e.op, err)
			}
		}
		for _, t := range tables {
			t.excuseOutclassed()
		}
	}
	return tables, nil
}

func enter(comparisons []comparison, namespaces bool) (tables []table, entries []*entry) {
	for _, c := range comparisons {
		t := table{c, map[string]*entry{}}
		for _, each := range c.contenders {
			i := slices.IndexFunc(entries, func(e *entry) bool { return e.name == each.name && e.task == c.task })
			if i < 0 {
				i = len(entries)
				entries = append(entries, &entry{contender: each, task: c.task, label: each.name, samples: map[int][]sample{}})
			}
			t.entries[each.name] = entries[i]
			if each.namespace && !namespaces {
				log.Printf("%s: network namespaces are not permitted; run as root or under unshare -r", c.name)
				continue
			}
			entries[i].add(c.sizes)
		}
		tables = append(tables, t)
	}
	return tables, entries
}

func (e *entry) add(sizes []int) {
	for _, size := range sizes {
		if (e.takes == nil || e.takes(size)) && !slices.Contains(e.sizes, size) {
			e.sizes = append(e.sizes, size)
		}
	}
	slices.Sort(e.sizes)
}

// excuseOutclassed spares later rounds the libraries that decide nothing. Large
// sizes are exempt, since other comparisons read them one library at a time.
func (t table) excuseOutclassed() {
	peers := slices.DeleteFunc(slices.Clone(t.contenders), func(c contender) bool { return !c.isLibrary })
	for _, peer := range peers {
		e := t.entries[peer.name]
		e.sizes = slices.DeleteFunc(e.sizes, func(size int) bool {
			return size < largeSizes[0] && t.micros(peer, size) > outclassed*t.fastest(peers, size)
		})
	}
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

func (e *entry) prepare(setup outputs) error {
	if _, err := setup.of(e.build); err != nil || e.version == nil {
		return err
	}
	text, err := setup.of(e.version)
	e.label = strings.TrimRight(e.name, " 0123456789") + " " + string(versionNumber.Find(text))
	return err
}

func (e *entry) measure(runs outputs, wrapper []string) error {
	if len(e.sizes) == 0 {
		return nil
	}
	began := time.Now()
	text, err := runs.of(slices.Concat(wrapper, confinedTo(e.cores), e.command(e.task, e.sizes)))
	samples := []sample{{Micros: time.Since(began).Seconds() * 1e6}}
	if err == nil && !e.wallClock {
		samples, err = e.parse(text, e.sizes)
	}
	for _, s := range samples {
		e.samples[s.Bytes] = append(e.samples[s.Bytes], s)
	}
	if e.once {
		e.sizes = nil
	}
	return err
}

func (c contender) parse(text []byte, want []int) ([]sample, error) {
	if c.parseAs != nil {
		return c.parseAs(text)
	}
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
