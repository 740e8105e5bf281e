//go:build backends

package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/testing/storetest"
)

// A worker is a process that takes part in one trial after another, so that it is
// cheap and its leaks add up. Orders come on its input, and reports leave on descriptor 3.

type messageKind string

const (
	start  messageKind = "start"
	expire messageKind = "expire" // the deadline has come
	resume messageKind = "resume" // a goroutine that stands still goes on
	finish messageKind = "finish"

	injected messageKind = "injected" // the fault is due now
	ended    messageKind = "ended"    // a rank has its error
	clean    messageKind = "clean"    // the worker has found no leak, and is ready
)

type message struct {
	Kind    messageKind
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
type resources struct{ Descriptors, Mappings, Children []string }

func resourcesNow(t testing.TB) resources {
	h := resources{Descriptors: descriptors(t)}
	// Shared ones, and those of threaded, which alone are neither reserved nor huge.
	h.Mappings = matches(t, "/proc/self/smaps", `^VmFlags:.* (sh|nr nh) .*$`)
	for _, thread := range threadPaths(t) {
		if children, _ := os.ReadFile(thread + "/children"); len(children) > 0 {
			h.Children = append(h.Children, string(children))
		}
	}
	return h
}

func (before resources) requireNoMore(t testing.TB) {
	requireNativeThreads(t, 0, "with no group")
	require.Equal(t, before, resourcesNow(t), "something has leaked")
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
	if !slices.Contains(os.Environ(), withoutFabric) {
		require.NoError(t, backendError("fabric")) // loading it takes descriptors, which a trial may use up
	}
	before, goroutines := resourcesNow(t), goleak.IgnoreCurrent()
	report(message{Kind: clean})
	for order := (message{}); orders.Decode(&order) == nil; {
		runTrial(t, order, orders, report)
		goleak.VerifyNone(t, goroutines)
		before.requireNoMore(t)
		report(message{Kind: clean})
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
	if s.Fault == vanishFault {
		cfg.HostTimeout = time.Second
	}
	for rank := range s.Hosts {
		if cfg := cfg; rank == order.Rank || s.Backend == "threaded" {
			cfg.Rank = rank
			ranks.Go(func() { s.runRank(deadline{ctx}, t, cfg) })
		}
	}
	for order.Kind != finish {
		require.NoError(t, orders.Decode(&order))
		map[messageKind]func(){expire: expireNow, resume: func() { close(s.resumed) }, finish: func() { close(s.finished) }}[order.Kind]()
	}
	ranks.Wait()
}

func (s trialState) runRank(ctx context.Context, t testing.TB, cfg c10d.Config) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &stepRunner{trial: s.trial, t: t}
	var world *c10d.Group
	var err error
	for step := initializing; err == nil; step++ {
		after := func() {}
		switch {
		case step != s.Step || cfg.Rank != s.Victim:
		case s.Fault == limitFault:
			after = s.exhaustDescriptors(t, &cfg, cancel)
		case step == initializing:
			s.injectOnArrival(t, &cfg, cancel)
		default:
			s.injectFault(cancel)
		}
		switch {
		case step == initializing:
			if world, err = c10d.Init(ctx, cfg); err == nil {
				p.g, err = world, world.Barrier(ctx)
			}
		case step != forming:
			if step == 0 && !s.withdraws() {
				groupext.Of(p.g).NeverWithdraw()
			}
			if err = p.step(ctx, step); err != nil && p.g.Err() == nil {
				require.ErrorIs(t, err, ctx.Err(), "only a withdrawal leaves the group usable")
				p.g.Abort(err) // as package launch does
			}
		case s.Subgroup && s.Split:
			p.g, err = world.Split(ctx, 0, 0)
		case s.Subgroup:
			p.g, err = world.Subgroup(ctx, "all", []int{0, 1, 2, 3}[:world.Size()])
		}
		after()
	}
	s.report(message{Kind: ended, Rank: cfg.Rank, Outcome: outcomeOf(err)})
	if !s.Hasty {
		<-s.finished
	}
	if world != nil {
		require.NoError(t, world.Close())
	}
	<-s.finished
	if hook, ok := cfg.Store.(arrivalHook); ok {
		require.NoError(t, hook.Close())
	}
	for _, check := range p.returned {
		check()
	}
}

func (s trialState) injectFault(cancel func()) {
	if s.Fault == stopFault && s.Backend == "threaded" {
		s.report(message{Kind: injected})
		<-s.resumed
		return
	}
	time.AfterFunc(s.Delay, func() {
		switch s.Fault {
		case cancelFault:
			cancel()
		case killFault:
			s.report(message{Kind: injected})
			die()
		case stopFault:
			s.report(message{Kind: injected})
			signalSelf(syscall.SIGSTOP)
		case cutFault, vanishFault:
			s.report(message{Kind: injected})
		}
	})
}

// injectOnArrival waits until the victim has arrived. Before that, the others cannot tell it from a late rank.
func (s trialState) injectOnArrival(t testing.TB, cfg *c10d.Config, cancel func()) {
	inject := sync.OnceFunc(func() { s.injectFault(cancel) })
	if cfg.Store == nil {
		cfg.Store = arrivalHook{dialStore(t), inject}
		return
	}
	spy := storetest.NewSpy(cfg.Store)
	spy.Before = func(key string) error {
		if strings.Contains(key, "/backend/") {
			inject()
		}
		return nil
	}
	cfg.Store = spy
}

// exhaustDescriptors leaves the victim the one connection that it needs to tell the others.
func (s trialState) exhaustDescriptors(t testing.TB, cfg *c10d.Config, cancel func()) (after func()) {
	if s.Step == initializing {
		cfg.Store = arrivalHook{dialStore(t), func() {}}
	}
	restore := limitDescriptors(t, s.Spare)
	return func() {
		restore()
		cancel()
	}
}

func dialStore(t testing.TB) *store.Client {
	client, err := store.Dial(t.Context(), jobAddress())
	require.NoError(t, err)
	return client
}
