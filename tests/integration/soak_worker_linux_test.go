//go:build backends

package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
)

// A worker is a process that plays in one trial after another, so that it is
// cheap and its leaks add up. Orders come on its input, and reports leave on descriptor 3.

type word string

const (
	play   word = "play"
	expire word = "expire" // the deadline has come
	resume word = "resume" // a goroutine that stands still goes on
	finish word = "finish"

	injected word = "injected" // the fault is due now
	ended    word = "ended"    // a rank has its error
	clean    word = "clean"    // the worker has found no leak, and is ready
)

type message struct {
	Word    word
	Seed    uint64
	Rank    int
	Time    time.Time
	Outcome outcome
}

// fatal ends the process at its first failure, on whichever goroutine.
type fatal struct{ testing.TB }

func (f fatal) Error(args ...any) { f.Errorf("%s", fmt.Sprint(args...)) }
func (fatal) Errorf(format string, args ...any) {
	fmt.Printf(format+"\n", args...)
	syscall.Exit(1)
}

// deadline is a context that expires on request, so that no load makes it expire too soon.
type deadline struct{ context.Context } //nolint:containedctx // it is one

func (d deadline) Value(any) any { return nil } // else derived contexts would see a cancellation
func (d deadline) Err() error {
	if d.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// resources is what a process must not have more of after a trial.
type resources struct {
	Descriptors, Mappings, Children []string
	Threads                         int // beyond those that Go starts, and keeps
}

func resourcesNow(t testing.TB) resources {
	threads, err := filepath.Glob("/proc/self/task/*")
	require.NoError(t, err)
	h := resources{Descriptors: descriptors(t), Threads: len(threads) - pprof.Lookup("threadcreate").Count()}
	// Shared ones, and those of threaded, which alone are neither reserved nor huge.
	h.Mappings = matches(t, "/proc/self/smaps", `^VmFlags:.* (sh|nr nh) .*$`)
	for _, thread := range threads {
		if children, _ := os.ReadFile(thread + "/children"); len(children) > 0 {
			h.Children = append(h.Children, string(children))
		}
	}
	return h
}

func (before resources) requireNoMore(t testing.TB) {
	// A thread that was joined stays listed for a moment.
	for since := time.Now(); resourcesNow(t).Threads > before.Threads; time.Sleep(time.Millisecond) {
		require.Less(t, time.Since(since), trialTimeout/2, "a thread has leaked")
	}
	now := resourcesNow(t)
	now.Threads = before.Threads
	require.Equal(t, before, now, "something has leaked")
}

func work(t testing.TB) {
	t = fatal{t}
	orders, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(3, "reports"))
	var mu sync.Mutex
	report := func(m message) {
		mu.Lock()
		defer mu.Unlock()
		m.Time = time.Now()
		require.NoError(t, reports.Encode(m))
	}
	before, goroutines := resourcesNow(t), goleak.IgnoreCurrent()
	for order := (message{}); orders.Decode(&order) == nil; {
		runTrial(t, order, orders, report)
		goleak.VerifyNone(t, goroutines)
		before.requireNoMore(t)
		report(message{Word: clean})
	}
}

// trialState is what the ranks in one worker share during a trial.
type trialState struct {
	trial
	report            func(message)
	resumed, finished chan struct{}
}

func runTrial(t testing.TB, order message, orders *json.Decoder, report func(message)) {
	s := trialState{drawTrial(order.Seed), report, make(chan struct{}), make(chan struct{})}
	ctx, expireNow := context.WithCancel(context.Background())
	defer expireNow()
	require.NoError(t, os.Setenv("TORCHELASTIC_RUN_ID", fmt.Sprint(order.Seed)))

	var ranks sync.WaitGroup
	cfg := c10d.Config{Backend: s.Backend, Size: len(s.Hosts)}
	if s.Backend == "threaded" {
		cfg.Store = store.NewMemory()
	}
	for rank := range s.Hosts {
		if cfg := cfg; rank == order.Rank || s.Backend == "threaded" {
			cfg.Rank = rank
			ranks.Go(func() { s.runRank(deadline{ctx}, t, cfg) })
		}
	}
	for order.Word != finish {
		require.NoError(t, orders.Decode(&order))
		map[word]func(){expire: expireNow, resume: func() { close(s.resumed) }, finish: func() { close(s.finished) }}[order.Word]()
	}
	ranks.Wait()
}

func (s trialState) runRank(ctx context.Context, t testing.TB, cfg c10d.Config) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	world, err := c10d.Init(ctx, cfg)
	require.NoError(t, err)
	p := &stepRunner{trial: s.trial, t: t, g: world}
	err = world.Barrier(ctx)
	for step := forming; err == nil; step++ {
		if step == s.Step && cfg.Rank == s.Victim {
			s.injectFault(cancel)
		}
		if step != forming {
			err = p.step(ctx, step)
		} else if s.Subgroup {
			p.g, err = world.Split(ctx, 0, 0)
		}
	}
	s.report(message{Word: ended, Rank: cfg.Rank, Outcome: outcomeOf(err)})
	if s.Hasty {
		require.NoError(t, world.Close())
	}
	<-s.finished
	require.NoError(t, world.Close())
	for _, check := range p.returned {
		check()
	}
}

func (s trialState) injectFault(cancel func()) {
	if s.Fault == stopFault && s.Backend == "threaded" {
		s.report(message{Word: injected})
		<-s.resumed
		return
	}
	time.AfterFunc(s.Delay, func() {
		switch s.Fault {
		case cancelFault:
			cancel()
		case killFault:
			s.report(message{Word: injected})
			die()
		case stopFault:
			s.report(message{Word: injected})
			signalSelf(syscall.SIGSTOP)
		case cutFault:
			s.report(message{Word: injected})
		}
	})
}
