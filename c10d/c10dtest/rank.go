package c10dtest

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// crew is the goroutines that work for one test. The first to stop stops them all.
type crew struct {
	t      testing.TB
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	first   string // the label of the one that stopped first
	skipped bool
}

func newCrew(ctx context.Context, t testing.TB) *crew {
	c := &crew{t: t}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
}

func (c *crew) stop(label string, skipped bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.first == "" {
		c.first, c.skipped = label, skipped
		c.cancel(fmt.Errorf("%s stopped the test", label))
	}
}

// echoes reports whether another has stopped, so that this one's failures only follow from that.
func (c *crew) echoes(label string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.first != "" && c.first != label
}

// member returns the test for one goroutine, which ends if it stops that test.
func (c *crew) member(label string) testing.TB { return &rankT{TB: c.t, crew: c, label: label} }

// finish stops the test itself, from its own goroutine, if one of the crew did.
func (c *crew) finish() {
	switch {
	case c.skipped:
		c.t.SkipNow()
	case c.first != "":
		c.t.FailNow()
	}
}

// rankT is the test as one of a crew sees it.
type rankT struct {
	testing.TB
	crew  *crew
	label string
}

func (t *rankT) Context() context.Context { return t.crew.ctx }

func (t *rankT) Logf(format string, args ...any) {
	t.Helper()
	t.TB.Logf("%s: %s", t.label, fmt.Sprintf(format, args...))
}

func (t *rankT) Errorf(format string, args ...any) {
	t.Helper()
	if !t.crew.echoes(t.label) {
		t.TB.Errorf("%s: %s", t.label, fmt.Sprintf(format, args...))
	}
}

func (t *rankT) FailNow() {
	if !t.crew.echoes(t.label) {
		t.Fail()
	}
	t.crew.stop(t.label, false)
	runtime.Goexit()
}

func (t *rankT) SkipNow() {
	t.crew.stop(t.label, true)
	runtime.Goexit()
}

func (t *rankT) Fatalf(format string, args ...any) {
	t.Helper()
	t.Errorf(format, args...)
	t.FailNow()
}

func (t *rankT) Skipf(format string, args ...any) {
	t.Helper()
	t.Logf(format, args...)
	t.SkipNow()
}

func (t *rankT) Log(args ...any)   { t.Helper(); t.Logf("%s", line(args)) }
func (t *rankT) Error(args ...any) { t.Helper(); t.Errorf("%s", line(args)) }
func (t *rankT) Fatal(args ...any) { t.Helper(); t.Fatalf("%s", line(args)) }
func (t *rankT) Skip(args ...any)  { t.Helper(); t.Skipf("%s", line(args)) }

func line(args []any) string { return strings.TrimSuffix(fmt.Sprintln(args...), "\n") }
