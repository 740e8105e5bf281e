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

// A pace knows how long the stages of this member's generations take, and so when a
// newcomer hangs. No fixed time would do, since a sound step may take an hour.
type pace struct {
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

func (p *pace) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stage, p.since, p.checks = forming, time.Now(), 0
}

// limit has interrupt called if a stage takes far longer than ever before, until the generation has made a step.
func (p *pace) limit(patience time.Duration, stateBytes int, interrupt func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.patience, p.stateBytes, p.interrupt = patience, stateBytes, interrupt
	p.resetTimer()
}

func (p *pace) end() { p.limit(0, 0, nil) }

// suspend lifts the limit, or lets it start again.
func (p *pace) suspend(isSuspended bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isSuspended != isSuspended {
		p.isSuspended = isSuspended
		p.resetTimer()
	}
}

func (p *pace) advance(next stage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.longest[p.stage] = max(p.longest[p.stage], now.Sub(p.since))
	if p.stage, p.since = next, now; next == stepping {
		p.checks++
	}
	// A function that has never been seen to make a step may not call CheckMembers at all.
	if p.checks > 1 || next >= preparing && p.longest[stepping] == 0 {
		p.interrupt = nil
	}
	p.resetTimer()
}

func (p *pace) resetTimer() {
	if p.timer != nil {
		p.timer.Stop()
	}
	if p.timer = nil; p.interrupt == nil || p.isSuspended {
		return
	}
	limit := p.patience + 2*p.longest[p.stage]
	if p.stage == receiving {
		limit += time.Duration(p.stateBytes/slowestLink) * time.Second
	}
	interrupt, late := p.interrupt, fmt.Errorf("%w: %s took over %v", errLateNewcomer, stageNames[p.stage], limit.Round(time.Second/10))
	p.timer = time.AfterFunc(limit, func() { interrupt(late) })
}

// usual returns the longest that a stage has taken.
func (p *pace) usual(s stage) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.longest[s]
}

// countChecks returns 2 or more once all members have finished a step.
func (p *pace) countChecks() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.checks
}

func (p *pace) hasChecked() bool { return p.countChecks() > 0 }
func (p *pace) hasStepped() bool { return p.countChecks() > 1 }
