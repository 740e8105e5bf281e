// Worker is a member of a job of the soak test. It prints what happens to it as JSON, and
// fails if its result is not that of an undisturbed run, if it goes back a step, or if it leaks.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/elastic/etcd"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/tensor"
)

var (
	job       = flag.String("job", "", "the job's name")
	storeAt   = flag.String("store", "", "the address of the store that holds the membership")
	endpoints = flag.String("etcd", "", "the endpoints of etcd, in place of a store")
	stopFile  = flag.String("stop", "", "the file that ends the job once it exists")
	backend   = flag.String("backend", "shm", "the groups' backend")
	least     = flag.Int("min", 1, "the fewest members")
	most      = flag.Int("max", 8, "the most members")
	words     = flag.Int("words", 1000, "the length of the state")
	silence   = flag.Duration("silence", 500*time.Millisecond, "after which a member is evicted")
	flaw      = flag.String("flaw", "", "what makes it a bad newcomer: setting, library, freeze, call, error or panic; its host has any firewall")
)

const (
	reportEvery     = 25 // steps
	rows, batchRows = 53, 7
	stepsPerEpoch   = (rows + batchRows - 1) / batchRows
	// stepTimeout is how a cut link shows.
	stepTimeout = time.Second
)

func report(kind string, fields map[string]any) {
	fields["Kind"], fields["PID"] = kind, os.Getpid()
	_ = json.NewEncoder(os.Stdout).Encode(fields) // the test notices a missing line
}

// sumOfShare depends on which rows a rank has in a step. Over all ranks, it does not depend on their number.
func sumOfShare(step int64, rank, size int) (sum int64) {
	sampler := ddp.Sampler{Rows: rows, Rank: rank, Size: size, Shuffle: true, From: int(step%stepsPerEpoch) * batchRows}
	shares, err := sampler.Batches(int(step/stepsPerEpoch), batchRows)
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range shares[0] {
		sum += rand.New(rand.NewPCG(uint64(row), 0)).Int64()
	}
	return sum
}

// update changes words all over the state, so that a transfer that was cut short shows.
func update(state []int64, sum int64) {
	for i := 0; i < len(state); i += 101 {
		state[i] = state[i]*6364136223846793005 + sum + int64(i)
	}
}

type member struct {
	elastic.State
	values     []int64
	generation int
	reached    int64
	listings   int         // calls of tensors
	doomed     atomic.Bool // it is to die during the next transfer of the state
}

func (m *member) tensors() (map[string]tensor.Tensor, error) {
	if m.listings++; *flaw == "freeze" && m.listings == 2 { // the first is as Run starts
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	}
	if m.doomed.Load() {
		time.AfterFunc(rand.N(time.Duration(len(m.values))*10*time.Nanosecond), func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	}
	return map[string]tensor.Tensor{"values": tensor.Of(m.values)}, nil
}

func (m *member) run(ctx context.Context, g *elastic.Generation) error {
	switch *flaw {
	case "call":
		return g.Barrier(ctx)
	case "error":
		return errors.New("out of cheese")
	case "panic":
		panic("out of cheese")
	}
	// Only a member that was evicted may have made a step that the job makes again.
	if m.Step < m.reached-1 || m.Step < m.reached && g.Number == m.generation+1 {
		return fmt.Errorf("generation %d starts from step %d, and generation %d had reached %d", g.Number, m.Step, m.generation, m.reached)
	}
	m.generation, m.reached = g.Number, m.Step
	for first := m.Step; ; {
		stop, err := m.step(ctx, g)
		if stop || err != nil {
			return err
		}
		if m.Step == first+1 || m.Step%reportEvery == 0 {
			report("stepped", map[string]any{"Generation": g.Number, "Rank": g.Rank(), "Size": g.Size(), "Step": m.Step})
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (m *member) step(ctx context.Context, g *elastic.Generation) (stop bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := g.CheckMembers(ctx); err != nil {
		return false, err
	}
	sums := []int64{sumOfShare(m.Step, g.Rank(), g.Size()), 0}
	if _, err := os.Stat(*stopFile); err == nil {
		sums[1] = 1
	}
	if err := g.AllReduce(ctx, tensor.Of(sums), c10d.Sum); err != nil || sums[1] > 0 {
		return true, err
	}
	update(m.values, sums[0])
	m.Step++
	m.reached = m.Step
	return false, nil
}

func (m *member) check() error {
	want := make([]int64, len(m.values))
	for step := range m.Step {
		update(want, sumOfShare(step, 0, 1))
	}
	for i := range want {
		if m.values[i] != want[i] {
			return fmt.Errorf("after %d steps, word %d differs from an undisturbed run's", m.Step, i)
		}
	}
	return nil
}

func (m *member) join() error {
	cfg := elastic.Config{Min: *least, Max: *most, Silence: *silence, Group: c10d.Config{Backend: *backend, Timeout: time.Minute}}
	cfg.Group.SkipCallCheck = *flaw == "setting"
	if *endpoints == "" {
		client, err := store.Dial(context.Background(), *storeAt)
		if err != nil {
			return err
		}
		defer client.Close()
		cfg.Registry = elastic.StoreRegistry(client, *job)
	} else {
		client, err := clientv3.New(clientv3.Config{Endpoints: strings.Split(*endpoints, ","), Logger: zap.NewNop()})
		if err != nil {
			return err
		}
		defer client.Close()
		if cfg.Registry, err = etcd.New(client, *job); err != nil {
			return err
		}
	}
	cfg.Registry = reporting{cfg.Registry}
	return elastic.Run(context.Background(), cfg, &m.State, m.run)
}

// reporting shows each eviction, which a new lease follows.
type reporting struct{ elastic.Registry }

func (r reporting) KeepAlive(ctx context.Context, lease string, ttl time.Duration) (func(), error) {
	defer report("leased", map[string]any{})
	return r.Registry.KeepAlive(ctx, lease, ttl)
}

// compute keeps every other goroutine in the run queue for longer than a lease lasts.
func compute() {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var tasks sync.WaitGroup
	for end, i := time.Now().Add(3**silence), 0; i < 500; i++ {
		tasks.Go(func() {
			for time.Now().Before(end) {
				continue
			}
		})
	}
	tasks.Wait()
}

func main() {
	flag.Parse()
	m := &member{values: make([]int64, *words)}
	m.Tensors = m.tensors
	if *flaw == "library" {
		_ = os.Setenv("C10D_FABRIC_LIBRARY", "/nonexistent/libfabric.so")
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		for sig := range signals {
			if sig == syscall.SIGUSR1 {
				m.doomed.Store(true)
				report("doomed", map[string]any{})
			} else {
				compute()
				report("rested", map[string]any{})
			}
		}
	}()

	before := idleResources()
	err := m.join()
	if errors.Is(err, elastic.ErrFinished) && before.awaitAgain() == nil {
		report("unneeded", map[string]any{})
	} else if err == nil {
		err = m.check()
	}
	if err := errors.Join(err, before.awaitAgain()); err != nil {
		log.Fatal(err)
	}
	report("finished", map[string]any{"Step": m.Step})
}
