// Bench times goc10d beside other libraries, and prints Markdown tables with the targets that it meets and misses.
// README.md has the method, and comparisons.go says what is compared.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

const (
	float32Bytes = 4
	// minRounds is the fewest whose medians hold up when the machine drifts.
	minRounds = 5
)

type options struct {
	comparisons   []comparison
	pairings      []pairedTable
	sweeps        bool
	seed          uint64
	rounds, turns int
	chart         string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	o, err := parseFlags()
	if err == nil {
		err = compareAll(o)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (o options, err error) {
	sizes := flag.String("sizes", "", "sizes of the whole buffer, in place of each collective's own")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "from which the odd sizes are drawn")
	flag.IntVar(&o.rounds, "rounds", minRounds, "runs of each contender that is timed apart")
	flag.IntVar(&o.turns, "turns", 21, "turns of each contender that is paired")
	flag.StringVar(&o.chart, "chart", buildDir+"every_call.svg", "where the chart of every-call goes, from the module's root")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, "Usage: bench [flags] [COMPARISON or GROUP]...\nWithout a name it runs all.\n\n")
		flag.PrintDefaults()
		listComparisons(os.Stderr)
	}
	flag.Parse()
	if o.rounds < 1 || o.turns < minTurns {
		return o, fmt.Errorf("-rounds must be at least 1, and -turns at least %d", minTurns)
	}
	if err = o.choose(flag.Args()); err != nil || *sizes == "" {
		return o, err
	}
	given, err := bench.ParseSizes(*sizes)
	if err != nil {
		return o, fmt.Errorf("-sizes: %w", err)
	}
	o.resize(given)
	return o, nil
}

func (o *options) resize(sizes []int) {
	for i, c := range o.comparisons {
		o.comparisons[i].sizes = c.fit(sizes, c.sizes)
	}
	for _, t := range o.pairings {
		for _, r := range t.rows {
			r.resize(sizes)
		}
	}
}

func pairings() []pairing {
	return append([]pairing{everyCallPaired(), networkPaired()}, formsPaired()...)
}

func listComparisons(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nGROUP\tCOMPARISON\tWHAT IS TIMED\n")
	for _, p := range pairings() {
		for _, c := range p.calls {
			fmt.Fprintf(table, "%s\t%s\t%s, paired: %s\n", p.group, p.prefix+c.name(), c.title, p.title)
		}
	}
	for _, c := range comparisons(0) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.group, c.name, c.title)
	}
	fmt.Fprintf(table, "%s\t\tEvery call on 4, 8 and 16 ranks, as far as each gets a core\n", scalingGroup)
	fmt.Fprintf(table, "\t%s\tOur own time for each call at 200 odd sizes, to find steps of over 1.5 times between neighbours\n", sweepName)
	_ = table.Flush() // It is only the help.
}

func comparisonNames() (names []string) {
	for _, p := range pairings() {
		names = append(names, p.group)
		for _, c := range p.calls {
			names = append(names, p.prefix+c.name())
		}
	}
	for _, c := range comparisons(0) {
		if c.group != "" && !slices.Contains(names, c.group) {
			names = append(names, c.group)
		}
		names = append(names, c.name)
	}
	if !slices.Contains(names, scalingGroup) {
		names = append(names, scalingGroup) // which is empty on fewer than four cores
	}
	return append(names, sweepName)
}

// choose takes no names to mean all.
func (o *options) choose(names []string) error {
	for _, name := range names {
		if !slices.Contains(comparisonNames(), name) {
			return fmt.Errorf("unknown comparison %q: flags come first, and -h lists the comparisons", name)
		}
	}
	chosen := func(name string) bool { return len(names) == 0 || slices.Contains(names, name) }
	o.sweeps = chosen(sweepName)
	o.comparisons = slices.DeleteFunc(comparisons(o.seed), func(c comparison) bool { return !chosen(c.name) && !chosen(c.group) })
	for _, p := range pairings() {
		t := p.draw(o.seed)
		t.rows = slices.DeleteFunc(t.rows, func(r *row) bool { return !chosen(p.prefix+r.name()) && !chosen(p.group) })
		if len(t.rows) > 0 {
			o.pairings = append(o.pairings, t)
		}
	}
	return nil
}

func compareAll(o options) error {
	if err := enterModuleRoot(); err != nil {
		return err
	}
	if err := os.MkdirAll(buildDir, 0o755); err != nil {
		return err
	}
	fmt.Printf("The odd sizes are drawn with `-seed %d`.\n\n", o.seed)
	wrapper := loopbackOnly()
	var findings []finding
	var reports []string
	for _, t := range o.pairings {
		if err := t.measure(o.turns, wrapper); err != nil {
			return fmt.Errorf("pair %s: %w", t.group, err)
		}
		findings, reports = append(findings, t.findings()...), append(reports, t.report())
	}
	tables, err := measureAll(o.comparisons, o.rounds, wrapper)
	if err != nil {
		return err
	}
	for _, t := range tables {
		findings, reports = append(findings, t.findings()...), append(reports, report(t))
	}
	if len(findings) > 0 {
		fmt.Println(summary(findings, o.rounds))
	}
	fmt.Println(strings.Join(reports, "\n"))
	if o.sweeps {
		steps, err := sweep(o.seed, wrapper)
		if err != nil {
			return err
		}
		fmt.Println(steps)
	}
	fmt.Println(describeMachine(wrapper != nil))
	if len(o.pairings) > 0 && o.pairings[0].group == everyCallPaired().group {
		log.Print("the chart is in ", o.chart)
		return os.WriteFile(o.chart, []byte(chart(o.pairings[0])), 0o644)
	}
	return nil
}

func enterModuleRoot() error {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module's root: %w", err)
	}
	return os.Chdir(filepath.Dir(strings.TrimSpace(string(goMod))))
}
