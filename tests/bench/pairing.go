package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
)

const (
	pairedPath = buildDir + "paired"
	// minTurns is the fewest of which a median is reported.
	minTurns = 3
	// farMicros parts the placements. Cores that share a cache pass a line well within it, and others do not.
	farMicros = 0.12
	// mostIntrusion lies below the half that a busy thread takes of a rank's core. It cannot be near 0: a
	// thread that only wakes during one of MPI's long system calls has been seen charged with a fifth.
	mostIntrusion = 0.25
)

// A pairing times calls of two ranks in the same processes as each MPI library in turn.
type pairing struct {
	group, prefix  string // the name of all its calls, and what comes before the name of one
	title, backend string
	libraries      []mpiLibrary
	calls          []call
	sizes          int     // how many are drawn for each call
	yardstick      string  // the third contender, if there is one
	bounds         []bound // on all calls together
}

// A turn is one line of the paired program's output. Its times are microseconds per call.
type turn struct {
	Op                   string
	Bytes                int
	Line                 float64 // in which a cache line passed between the cores
	MPI, Ours, Yardstick float64
	Intrusion            float64 // the share of MPI's batch that a rank's other threads took
}

func (t turn) disturbed() bool { return t.Intrusion > mostIntrusion }

// A row is a call with its turns.
type row struct {
	call
	sizes []int
	turns []map[int][]turn // by library and size
}

// A pairedTable is a pairing with the rows that were chosen.
type pairedTable struct {
	pairing
	rows []*row
}

func (p pairing) draw(seed uint64) pairedTable {
	random := rand.New(rand.NewPCG(seed, 0))
	t := pairedTable{pairing: p}
	for _, c := range p.calls {
		r := &row{call: c}
		r.resize(drawSizes(random, leastDrawn, mostDrawn, p.sizes, 2*float32Bytes))
		t.rows = append(t.rows, r)
	}
	return t
}

func (r *row) resize(sizes []int) { r.sizes = task{op: r.op, ranks: 2}.fit(sizes, []int{float32Bytes}) }

// cases returns the rows as the paired program takes them.
func (t pairedTable) cases() (cases []string) {
	for _, r := range t.rows {
		cases = append(cases, r.op+"="+strings.Join(words(r.sizes), ","))
	}
	return cases
}

func (t pairedTable) measure(turns int, wrapper []string) error {
	if _, err := (outputs{}).of([]string{"go", "build", "-tags", "paired", "-o", pairedPath, "./tests/bench/paired"}); err != nil {
		return fmt.Errorf("build %s, which needs g++: %w", pairedPath, err)
	}
	for _, m := range t.libraries {
		log.Printf("pairing %s with %s", t.group, m.name)
		if err := t.pairWith(m, turns, wrapper); err != nil {
			return fmt.Errorf("with %s: %w", m.name, err)
		}
	}
	return nil
}

func (t pairedTable) pairWith(m mpiLibrary, turns int, wrapper []string) error {
	library := m.shared()
	if _, err := (outputs{}).of(library.build); err != nil {
		return fmt.Errorf("build %s, which needs %s: %w", library.path(), library.needs, err)
	}
	address, err := freeAddress()
	if err != nil {
		return err
	}
	// Threads inherit the timer slack, which keeps the Go runtime's monitor from interrupting MPI's long cgo calls.
	slack := []string{"sh", "-c", `echo 2000000 >/proc/$$/timerslack_ns && exec "$@"`, "sh"}
	text, err := outputWithin(commandTimeout, slices.Concat(wrapper, m.launch(task{ranks: 2}), slack, []string{
		pairedPath, "-mpi", library.path(), "-backend", t.backend, "-init", "tcp://" + address, "-turns", strconv.Itoa(turns),
		"-yardstick", t.yardstick,
	}, t.cases()))
	if err != nil {
		return err
	}
	return t.add(text, turns)
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// add takes the output for the next library.
func (t pairedTable) add(text []byte, turns int) error {
	all := map[string]map[int][]turn{}
	for _, r := range t.rows {
		all[r.op] = map[int][]turn{}
		r.turns = append(r.turns, all[r.op])
	}
	for line := range bytes.Lines(text) {
		var each turn
		if err := json.Unmarshal(line, &each); err != nil || all[each.Op] == nil || each.MPI <= 0 || each.Ours <= 0 {
			return fmt.Errorf("it printed %q, which is not a turn", line)
		}
		all[each.Op][each.Bytes] = append(all[each.Op][each.Bytes], each)
	}
	for _, r := range t.rows {
		for _, size := range r.sizes {
			if n := len(all[r.op][size]); n != turns {
				return fmt.Errorf("it took %d turns of %s at %d bytes, not %d", n, r.op, size, turns)
			}
		}
	}
	return nil
}

// A placement chooses among turns by where the two cores were.
type placement func(turn) bool

func anywhere(turn) bool { return true }
func near(t turn) bool   { return t.Line < farMicros }
func far(t turn) bool    { return !near(t) }

// medianOf passes over disturbed turns, which would flatter us. It returns NaN if too few are left.
func medianOf(turns []turn, at placement, figure func(turn) float64) float64 {
	var values []float64
	for _, t := range turns {
		if at(t) && !t.disturbed() {
			values = append(values, figure(t))
		}
	}
	if len(values) < minTurns {
		return math.NaN()
	}
	return median(values)
}

func overOurs(t turn) float64      { return t.MPI / t.Ours }
func overYardstick(t turn) float64 { return t.MPI / t.Yardstick }

// speedup returns the ratio against the library that makes it lowest, which is the fastest.
func (r *row) speedup(size int, at placement, ratio func(turn) float64) float64 {
	lowest := math.Inf(1)
	for _, turns := range r.turns {
		lowest = min(lowest, medianOf(turns[size], at, ratio))
	}
	return lowest
}

// mean is geometric, over the sizes.
func (r *row) mean(at placement, ratio func(turn) float64) float64 {
	var values []float64
	for _, size := range r.sizes {
		values = append(values, r.speedup(size, at, ratio))
	}
	return geometricMean(values)
}

func (t pairedTable) mean(at placement, ratio func(turn) float64) float64 {
	var values []float64
	for _, r := range t.rows {
		values = append(values, r.mean(at, ratio))
	}
	return geometricMean(values)
}

// A bound is a target on the rows of a table together.
type bound func(pairedTable) finding

func meanOfCalls(least float64) bound {
	return func(t pairedTable) finding {
		f := finding{title: t.title, what: fmt.Sprintf("geometric mean of all %d calls", len(t.calls)), figure: math.NaN(), bound: least}
		if len(t.rows) == len(t.calls) {
			f.figure = t.mean(anywhere, overOurs)
		}
		return f
	}
}

// lowestSize counts the sizes from one number of bytes up to another.
func lowestSize(which string, from, below int, least float64) bound {
	return func(t pairedTable) finding {
		f := finding{title: t.title, what: "worst size " + which, figure: math.NaN(), bound: least}
		var figures []float64
		var places []string
		for _, r := range t.rows {
			for _, size := range r.sizes {
				if size >= from && size < below {
					figures = append(figures, r.speedup(size, anywhere, overOurs))
					places = append(places, fmt.Sprintf(": %s at %d B", r.name(), size))
				}
			}
		}
		if len(figures) > 0 {
			f.figure = slices.Min(figures)
		}
		if i := slices.Index(figures, f.figure); i >= 0 {
			f.what += places[i]
		}
		return f
	}
}

func (t pairedTable) findings() (all []finding) {
	for _, b := range t.bounds {
		all = append(all, b(t))
	}
	for _, r := range t.rows {
		if r.target > 0 {
			all = append(all, finding{title: t.title, what: r.title, figure: r.mean(anywhere, overOurs), bound: r.target})
		}
	}
	return all
}
