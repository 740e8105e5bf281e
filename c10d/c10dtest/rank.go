package c10dtest

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// rankGroup is the goroutines that work for one test. The first to stop stops them all.
type rankGroup struct {
	t      testing.TB
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	first   string // the label of the one that stopped first
	skipped bool
}

func newRankGroup(ctx context.Context, t testing.TB) *rankGroup {
	c := &rankGroup{t: t}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
}

func (c *rankGroup) stop(label string, skipped bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.first == "" {
		c.first, c.skipped = label, skipped
		c.cancel(fmt.Errorf("%s stopped the test", label))
	}
}

// otherStopped reports whether another has stopped, so that this one's failures only follow from that.
func (c *rankGroup) otherStopped(label string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.first != "" && c.first != label
}

// member returns the test for one goroutine, which ends if it stops that test.
func (c *rankGroup) member(label string) testing.TB {
	return &rankT{TB: c.t, rankGroup: c, label: label}
}

// finish stops the test itself, from its own goroutine, if one of the goroutines did.
func (c *rankGroup) finish() {
	switch {
	case c.skipped:
		c.t.SkipNow()
	case c.first != "":
		c.t.FailNow()
	}
}

// rankT is the test as one goroutine of a rankGroup sees it.
type rankT struct {
	testing.TB
	rankGroup *rankGroup
	label     string
}

func (t *rankT) Context() context.Context { return t.rankGroup.ctx }

func (t *rankT) Logf(format string, args ...any) {
	t.Helper()
	t.TB.Logf("%s: %s", t.label, fmt.Sprintf(format, args...))
}

func (t *rankT) Errorf(format string, args ...any) {
	t.Helper()
	if !t.rankGroup.otherStopped(t.label) {
		t.TB.Errorf("%s: %s", t.label, fmt.Sprintf(format, args...))
	}
}

func (t *rankT) FailNow() {
	if !t.rankGroup.otherStopped(t.label) {
		t.Fail()
	}
	t.rankGroup.stop(t.label, false)
	runtime.Goexit()
}

func (t *rankT) SkipNow() {
	t.rankGroup.stop(t.label, true)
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
