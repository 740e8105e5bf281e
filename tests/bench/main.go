// Bench times goc10d beside other libraries and prints Markdown tables.
// README.md has the method, and contenders.go says who is compared.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/bench"
)

const (
	float32Bytes = 4
	// minRounds is the fewest whose medians hold up when the machine drifts.
	minRounds = 5
)

// A plan is what every contender is asked to time.
type plan struct {
	op     *bench.Op
	ranks  int
	sizes  []int
	rounds int
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	p, err := parseFlags()
	if err == nil {
		err = compareAll(p)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (p plan, err error) {
	op := flag.String("op", "all_reduce", "the collective, as for c10d bench")
	sizes := flag.String("sizes", bench.DefaultSizes, "sizes of the whole buffer")
	flag.IntVar(&p.ranks, "ranks", 2, "processes")
	flag.IntVar(&p.rounds, "rounds", minRounds, "turns that each contender gets")
	flag.Parse()
	if flag.NArg() > 0 {
		return p, fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if p.ranks < 1 || p.rounds < 1 {
		return p, errors.New("-ranks and -rounds must be at least 1")
	}
	if p.op, err = bench.ParseOp(*op); err != nil {
		return p, fmt.Errorf("-op: %w", err)
	}
	if p.sizes, err = bench.ParseSizes(*sizes); err != nil {
		return p, fmt.Errorf("-sizes: %w", err)
	}
	for i, size := range p.sizes {
		p.sizes[i] = p.op.Count(size, float32Bytes, p.ranks) * float32Bytes
	}
	slices.Sort(p.sizes)
	p.sizes = slices.Compact(p.sizes)
	return p, nil
}

func compareAll(p plan) error {
	if err := enterModuleRoot(); err != nil {
		return err
	}
	if err := os.MkdirAll(buildDir, 0o755); err != nil {
		return err
	}
	wrapper := loopbackOnly()
	for _, c := range comparisons {
		all, err := c.run(p, wrapper)
		if err != nil {
			return err
		}
		fmt.Println(report(c.title, p, all))
	}
	fmt.Println(describeMachine(wrapper != nil))
	return nil
}

func enterModuleRoot() error {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module's root: %w", err)
	}
	return os.Chdir(filepath.Dir(strings.TrimSpace(string(goMod))))
}
