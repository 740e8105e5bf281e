package elastic

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// A stage is a part of a generation.
type stage int

const (
	forming   stage = iota
	receiving       // the state
	preparing       // in the function, up to its first CheckMembers
	stepping        // from one CheckMembers to the next
	stages
)

var stageNames = [stages]string{"forming the group", "copying the state", "reaching CheckMembers", "the first step"}

// slowestLink is the bytes in a second that a newcomer is expected to receive.
const slowestLink = 10 << 20

var errLateNewcomer = errors.New("a newcomer holds up the job")

// A watchdog knows how long the stages of this member's generations take, and so when a
// newcomer hangs. No fixed time would do, since a sound step may take an hour.
type watchdog struct {
	mu      sync.Mutex
	longest [stages]time.Duration
	stage   stage
	since   time.Time
	checks  int // the calls of CheckMembers that have succeeded in this generation
	// isSuspended says that the job cannot go on without its newcomers.
	isSuspended bool

	// These are set while a probation is timed.
	interrupt  func(error)
	patience   time.Duration
	stateBytes int
	timer      *time.Timer
}

func (w *watchdog) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stage, w.since, w.checks = forming, time.Now(), 0
}

// limit has interrupt called if a stage takes far longer than ever before, until the generation has made a step.
func (w *watchdog) limit(patience time.Duration, stateBytes int, interrupt func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.patience, w.stateBytes, w.interrupt = patience, stateBytes, interrupt
	w.resetTimer()
}

func (w *watchdog) end() { w.limit(0, 0, nil) }

// suspend lifts the limit, or lets it start again.
func (w *watchdog) suspend(isSuspended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isSuspended != isSuspended {
		w.isSuspended = isSuspended
		w.resetTimer()
	}
}

func (w *watchdog) advance(next stage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.longest[w.stage] = max(w.longest[w.stage], now.Sub(w.since))
	if w.stage, w.since = next, now; next == stepping {
		w.checks++
	}
	// A function that has never been seen to make a step may not call CheckMembers at all.
	if w.checks > 1 || next >= preparing && w.longest[stepping] == 0 {
		w.interrupt = nil
	}
	w.resetTimer()
}

func (w *watchdog) resetTimer() {
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.timer = nil; w.interrupt == nil || w.isSuspended {
		return
	}
	limit := w.patience + 2*w.longest[w.stage]
	if w.stage == receiving {
		limit += time.Duration(w.stateBytes/slowestLink) * time.Second
	}
	interrupt, late := w.interrupt, fmt.Errorf("%w: %s took over %v", errLateNewcomer, stageNames[w.stage], limit.Round(time.Second/10))
	w.timer = time.AfterFunc(limit, func() { interrupt(late) })
}

// usual returns the longest that a stage has taken.
func (w *watchdog) usual(s stage) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.longest[s]
}

// countChecks returns 2 or more once all members have finished a step.
func (w *watchdog) countChecks() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.checks
}

func (w *watchdog) hasChecked() bool { return w.countChecks() > 0 }
func (w *watchdog) hasStepped() bool { return w.countChecks() > 1 }
