//go:build paired && linux

// Paired times goc10d, MPI and a yardstick in the same two processes, in short turns, so that a change
// in the cores' placement touches all of them alike. It prints a line of JSON for each turn.
//
//	mpirun -n 2 paired -mpi LIBRARY [flags] OP=BYTES,BYTES...
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/programs/bench"
)

const (
	float32Bytes = 4
	usualSlack   = 50 * time.Microsecond
)

var (
	library    = flag.String("mpi", "", "path of mpi_calls.c, built as a shared library")
	backend    = flag.String("backend", "shm", "our backend")
	initMethod = flag.String("init", "", "where our ranks meet")
	yardstick  = flag.String("yardstick", "", `the third contender: "bare loop", "our flat call" or none`)
	turns      = flag.Int("turns", 21, "of each contender at each size")
)

// MPI is started for one thread.
func init() { runtime.LockOSThread() }

func main() {
	log.SetFlags(0)
	log.SetPrefix("paired: ")
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	// The runtime's monitor keeps the slack that the process started with. The libraries get the usual one.
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usualSlack), 0, 0, 0); err != nil {
		return err
	}
	m, err := startMPI(*library)
	if err != nil {
		return err
	}
	if m.ranks != 2 {
		return errors.New("it needs two ranks")
	}
	if err := startBare(m); err != nil {
		return fmt.Errorf("share memory: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	g, err := c10d.Init(ctx, c10d.Config{Backend: *backend, InitMethod: *initMethod, Rank: m.rank, Size: m.ranks})
	if err != nil {
		return err
	}
	if err := compare(ctx, g, m); err != nil {
		return err
	}
	defer m.stop()
	return g.Close()
}

// compare goes through all contests in each turn, so that each meets every placement that the run does.
func compare(ctx context.Context, g *c10d.Group, m *mpi) error {
	contests, err := parseContests(flag.Args(), m)
	if err != nil {
		return err
	}
	arrays := arraysFor(contests)
	for _, c := range contests {
		if err := c.prepare(ctx, g, arrays); err != nil {
			return fmt.Errorf("%v: %w", c, err)
		}
	}
	var all []turn
	for i := range *turns {
		for _, c := range contests {
			t, err := c.takeTurn(ctx, i)
			if err != nil {
				return fmt.Errorf("%v: %w", c, err)
			}
			all = append(all, t)
		}
	}
	// Printing waits until now, because it wakes the launcher, which needs one of the cores.
	for i := 0; i < len(all) && err == nil && m.rank == 0; i++ {
		err = json.NewEncoder(os.Stdout).Encode(all[i])
	}
	return err
}

func parseContests(args []string, m *mpi) (contests []*contest, _ error) {
	for _, arg := range args {
		name, list, _ := strings.Cut(arg, "=")
		op, opErr := bench.ParseOp(name)
		sizes, sizesErr := bench.ParseSizes(list)
		if err := errors.Join(opErr, sizesErr); err != nil {
			return nil, fmt.Errorf("%s: %w", arg, err)
		}
		for _, size := range sizes {
			contests = append(contests, &contest{mpi: m, op: op, count: op.Count(size, float32Bytes, m.ranks)})
		}
	}
	return contests, nil
}
