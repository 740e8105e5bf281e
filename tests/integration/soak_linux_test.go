//go:build backends

package integration_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	system "github.com/goc10d/goc10d/internal/platform"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

var (
	soakTrials = flag.Uint64("soak.trials", 0, "the number of trials in TestSoak")
	soakSeed   = flag.Uint64("soak.seed", 1, "the seed of the first trial; each further one has the next")
	soakLocal  = flag.Bool("soak.local", false, "pass over the seeds whose backend is neither threaded nor shm")
)

// trialTimeout is how long a rank may be silent before that counts as a hang.
const trialTimeout = 30 * time.Second

// A trial runs 2 to 4 ranks on any backend but MPI, on up to 4 hosts. They take random steps, in the world or in a subgroup,
// until one rank has a fault: it is killed, stopped, cut off or cancelled, its host vanishes, it runs out of descriptors, or it makes
// another call. In two trials of five that happens while a group forms. The others must get the right kind of error, which names that rank.
//
// Every result that comes without an error must match a reference in plain Go. Each tensor is overwritten when its call returns, and
// must still be so at the end. After a trial, a process must hold no more goroutines, threads, descriptors or segments than at its start.
func TestSoak(t *testing.T) {
	if isRank() {
		work(t)
		return
	}
	if *soakTrials == 0 {
		t.Skip("make soak runs it")
	}
	if !*soakLocal {
		proctest.Need(t, glooError(), "")
	}
	c := newCluster(t)
	failed, faults := 0, map[string]int{}
	for seed, left := *soakSeed, *soakTrials; left > 0; seed++ {
		tr := drawTrial(seed)
		if *soakLocal && tr.Backend != "threaded" && tr.Backend != "shm" {
			continue
		}
		left--
		faults[fmt.Sprint(tr.Fault, map[int]string{initializing: " in Init", forming: " in Subgroup or Split"}[tr.Step])]++
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { c.run(t, tr) }) {
			failed++
		}
	}
	for _, w := range c.workers {
		require.NoError(t, w.orders.Close())
		assert.NoError(t, w.Wait(), "%s", &w.output)
	}
	fmt.Printf("%d of %d trials failed: %v\nthe longest time from a kill to a survivor's error: %v (seed %d)\n",
		failed, *soakTrials, faults, c.slowest, c.slowestSeed)
}

// cluster has a host for each rank, and one for the store.
type cluster struct {
	t       *testing.T
	hosts   []host
	store   host
	env     []string
	workers map[seat]*worker

	slowest     time.Duration
	slowestSeed uint64
}

// seat tells workers apart.
type seat struct {
	library    libfabric
	host, rank int
}

func (tr trial) seat(rank int) seat { return seat{tr.Library, tr.Hosts[rank], rank} }

type worker struct {
	*exec.Cmd
	orders, reports *os.File
	decoder         *json.Decoder
	output          proctest.Output
}

func newCluster(t *testing.T) *cluster {
	hosts := newNetwork(t, maxTrialRanks+1)
	c := &cluster{t: t, hosts: hosts, store: hosts[maxTrialRanks], workers: map[seat]*worker{}}
	c.env = append(serveStoreOn(t, c.store), "MASTER_ADDR="+c.store.IPv4)
	return c
}

func (c *cluster) worker(t *testing.T, at seat) *worker {
	if w := c.workers[at]; w != nil {
		return w
	}
	input, orders, err := os.Pipe()
	require.NoError(t, err)
	defer input.Close()
	reports, output, err := os.Pipe()
	require.NoError(t, err)
	defer output.Close()
	argv := append(rankArgv(c.t), "-test.timeout=0")
	if at.library.name != "" {
		argv = at.library.rank(t, argv)
	} else {
		argv = slices.Concat([]string{"env", withoutFabric}, argv)
	}
	w := &worker{Cmd: rankCommand(c.t, c.hosts[at.host].Enter(argv...), c.env...), orders: orders, reports: reports, decoder: json.NewDecoder(reports)}
	w.Stdin, w.Stdout, w.Stderr, w.ExtraFiles = input, &w.output, &w.output, []*os.File{output}
	require.NoError(t, w.Start())
	c.workers[at] = w
	w.await(t, clean) // loading libfabric sleeps, which would look like being stuck
	return w
}

// terminate makes a worker print its goroutines and exit, unless it is dead already.
func (c *cluster) terminate(at seat) string {
	w := c.workers[at]
	if w == nil {
		return ""
	}
	delete(c.workers, at)
	_, _ = w.Process.Signal(syscall.SIGQUIT), w.Process.Signal(syscall.SIGCONT)
	_, _, _ = w.Wait(), w.orders.Close(), w.reports.Close()
	return strings.Join(slices.DeleteFunc(strings.Split(w.output.String(), "\n\n"), func(paragraph string) bool {
		return strings.HasPrefix(paragraph, "goroutine ") && !strings.Contains(paragraph, "goc10d/c10d")
	}), "\n\n")
}

func (w *worker) tell(t *testing.T, m message) {
	require.NoError(t, json.NewEncoder(w.orders).Encode(m))
}

func (w *worker) await(t *testing.T, want messageKind) (m message) {
	require.NoError(t, w.reports.SetReadDeadline(time.Now().Add(trialTimeout)))
	require.NoError(t, w.decoder.Decode(&m), "a worker hangs or has failed before it is %q", want)
	require.Equal(t, want, m.Kind, "%+v", m)
	return m
}

func (c *cluster) run(t *testing.T, tr trial) {
	var workers []*worker // each once
	byRank := make([]*worker, len(tr.Hosts))
	for rank := range tr.Hosts {
		if rank == 0 || tr.Backend != "threaded" {
			workers = append(workers, c.worker(t, tr.seat(rank)))
			workers[rank].tell(t, message{Kind: start, Seed: tr.Seed, Rank: rank})
		}
		byRank[rank] = workers[len(workers)-1]
	}
	through := false
	defer func() {
		for rank := 0; !through && rank < len(workers); rank++ {
			t.Logf("rank %d printed:\n%s", rank, c.terminate(tr.seat(rank)))
		}
		if t.Failed() {
			t.Logf("%+v\nreplay it with: make soak SEED=%d TRIALS=1", tr, tr.Seed)
		}
	}()
	collect := func(w *worker) time.Time {
		m := w.await(t, ended)
		tr.checkOutcome(t, m.Rank, m.Outcome)
		return m.Time
	}
	victim, others := byRank[tr.Victim], slices.Delete(slices.Clone(byRank), tr.Victim, tr.Victim+1)

	switch tr.Fault {
	case killFault:
		killed := victim.await(t, injected).Time
		for _, w := range others {
			if delay := collect(w).Sub(killed); delay > c.slowest {
				c.slowest, c.slowestSeed = delay, tr.Seed
			}
		}
		require.Empty(t, c.terminate(tr.seat(tr.Victim)))
	case stopFault:
		if victim.await(t, injected); tr.Backend != "threaded" {
			proctest.AwaitState(t, 'T', victim.Process.Pid)
		}
		expireOnceStuck(t, workers, others)
		for _, w := range others {
			collect(w)
		}
		require.NoError(t, victim.Process.Signal(syscall.SIGCONT))
		victim.tell(t, message{Kind: resume})
		victim.tell(t, message{Kind: expire})
		collect(victim)
	case cutFault:
		victim.await(t, injected)
		mend := c.hosts[tr.Hosts[tr.Victim]].Isolate(t, c.store)
		func() {
			defer mend()
			expireOnceStuck(t, workers, workers)
			for _, w := range workers {
				collect(w)
			}
		}()
	case vanishFault:
		victim.await(t, injected)
		vanished := c.hosts[tr.Hosts[tr.Victim]]
		func() {
			defer vanished.Isolate(t, vanished)()
			for _, w := range workers {
				collect(w)
			}
		}()
	default:
		for _, w := range byRank {
			collect(w)
		}
	}

	living := workers
	if tr.Fault == killFault {
		living = others
	}
	for _, w := range living {
		w.tell(t, message{Kind: finish})
	}
	for _, w := range living {
		w.await(t, clean)
	}
	through = true
}

// expireOnceStuck brings the deadline when all workers have gone as far as they
// can. Any sooner, and a rank that the machine was slow to run would be late too.
func expireOnceStuck(t *testing.T, all, waiting []*worker) {
	const enough, most = 8, 5 * time.Second // on a busy machine, a rank that only wakes may wait long to run
	for quiet, since := 0, time.Now(); quiet < enough && time.Since(since) < most; time.Sleep(time.Millisecond) {
		if quiet++; slices.ContainsFunc(all, (*worker).running) {
			quiet = max(quiet-2, 0) // a waiting rank wakes now and then
		}
	}
	for _, w := range waiting {
		w.tell(t, message{Kind: expire})
	}
}

func (w *worker) running() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", w.Process.Pid)) // the pattern is sound
	return slices.ContainsFunc(threads, func(path string) bool {
		id, _ := strconv.Atoi(filepath.Base(path))
		state := system.ProcessState(id)
		return state == 'R' || state == 'D'
	})
}
