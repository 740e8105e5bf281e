package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// scanInterval paces the search for process groups that the ranks have made, of which no event tells.
const scanInterval = 200 * time.Millisecond

// Run starts the node's ranks and returns once they and their descendants have
// ended and their output is written. If the job was cut short, the error is a
// *RankError, a *SignalError or the cause of ctx. A signal that came when the
// job was already ending is in the error's chain too.
func Run(ctx context.Context, node Node) error {
	// The parent-death signal fires when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer slackenTimers(timerSlack(len(node.Ranks)))()

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}

	s := supervisor{
		grace:     node.Grace,
		killPipes: killPipes{},
		exited:    make(chan *process, len(node.Ranks)),
		gone:      make(chan *process, len(node.Ranks)),
	}
	for _, rank := range node.Ranks {
		p, err := start(node, rank)
		if err != nil {
			s.stop(syscall.SIGKILL, fmt.Errorf("start rank %d: %w", rank.Number, err))
			break
		}
		s.processes = append(s.processes, p)
		go p.watch(s.exited, s.gone)
	}
	s.wait(ctx, signals)
	signal.Stop(signals) // so that they can end us if nobody reads the last of the output
	for _, p := range s.processes {
		p.release()
	}
	for _, l := range s.killPipes {
		l.close()
	}
	for len(signals) > 0 {
		s.noteSignal((<-signals).(syscall.Signal))
	}

	err := s.outcome(node.BlamesPeer)
	s.flushStderr(err)
	if s.signalled != nil && err != nil && !errors.Is(err, s.signalled) {
		return fmt.Errorf("%w; then %w", err, s.signalled)
	}
	return err
}

func (s *supervisor) outcome(blamesPeer func(string) bool) error {
	if len(s.failed) == 0 {
		return s.cause
	}
	failures := make([]*RankError, len(s.failed))
	for i, p := range s.failed {
		failures[i] = &RankError{Rank: p.rank, Status: p.status, LastLine: p.lastLine.line}
	}
	return rootCause(failures, blamesPeer)
}

// flushStderr writes what the ranks said of losing a peer, after the cause.
func (s *supervisor) flushStderr(outcome error) {
	cause, failed := errors.AsType[*RankError](outcome)
	holding := func(p *process) bool { return p.stderr.isHolding() }
	isEffect := func(p *process) bool { return p.rank == cause.Rank && holding(p) }
	if failed && slices.ContainsFunc(s.processes, holding) && !slices.ContainsFunc(s.processes, isEffect) {
		_, _ = fmt.Fprintf(lockedWriter{os.Stderr}, "c10d: root cause: %v\n", cause)
	}
	for _, p := range s.processes {
		p.stderr.open()
	}
}

type supervisor struct {
	grace        time.Duration
	processes    []*process
	exited, gone chan *process
	killPipes    killPipes    // of the groups that ranks have made
	signalled    *SignalError // the first signal to end the job

	failed       []*process       // those that failed before they were told to stop
	cause        error            // why they were told to stop, if not for a failure
	rootCauseDue <-chan time.Time // set by the first failure
	overdue      <-chan time.Time // set once they are told to stop
}

func (s *supervisor) wait(ctx context.Context, signals <-chan os.Signal) {
	cancelled := ctx.Done()
	scan := time.NewTicker(scanInterval)
	defer scan.Stop()
	running, present := len(s.processes), len(s.processes)
	for running > 0 || present > 0 {
		select {
		case p := <-s.exited:
			s.noteExit(p)
			if running--; running == 0 && !s.stopping() {
				s.stop(syscall.SIGTERM, nil) // whatever the ranks left in the background
			}
		case <-s.gone:
			present--
		case sig := <-signals:
			s.forward(sig.(syscall.Signal))
		case <-cancelled:
			cancelled = nil
			if !s.stopping() {
				s.stop(syscall.SIGTERM, context.Cause(ctx))
			}
		case <-scan.C:
			s.coverNewGroups()
		case <-s.rootCauseDue:
			if !s.stopping() {
				s.stop(syscall.SIGTERM, nil)
			}
		case <-s.overdue:
			s.signal(syscall.SIGKILL)
			s.overdue = time.After(pollInterval) // again, for any that forked meanwhile
		}
	}
}

func (s *supervisor) noteExit(p *process) {
	if p.status == 0 || s.stopping() {
		return
	}
	if s.failed = append(s.failed, p); len(s.failed) == 1 {
		s.rootCauseDue = time.After(timeouts.OtherRanks)
	}
}

func (s *supervisor) noteSignal(sig syscall.Signal) {
	ending := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP}
	if s.signalled == nil && slices.Contains(ending, sig) {
		s.signalled = &SignalError{Signal: sig}
	}
}

func (s *supervisor) forward(sig syscall.Signal) {
	s.noteSignal(sig)
	switch {
	case sig == syscall.SIGUSR1, sig == syscall.SIGUSR2, sig == syscall.SIGCONT:
		s.signal(sig)
	case sig == syscall.SIGTSTP:
		// Ctrl-Z. The kernel drops SIGTSTP for a session that has no shell.
		s.signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case !s.stopping():
		s.stop(sig, s.signalled)
	case sig == syscall.SIGINT:
		s.signal(syscall.SIGKILL) // Ctrl-C again
	}
}

func (s *supervisor) stopping() bool { return s.overdue != nil }

func (s *supervisor) stop(sig syscall.Signal, cause error) {
	s.cause = cause
	s.overdue = time.After(s.grace)
	s.signal(sig)
	s.signal(syscall.SIGCONT) // a stopped rank could not act on it
}

func (s *supervisor) sessions() []int {
	var sessions []int
	for _, p := range s.processes {
		if !p.isGone.Load() { // else its number may be somebody else's by now
			sessions = append(sessions, p.cmd.Process.Pid)
		}
	}
	return sessions
}

func (s *supervisor) coverNewGroups() {
	sessions := s.sessions()
	hasOne := func(group int) bool { return slices.Contains(sessions, group) }
	s.killPipes.extend(slices.DeleteFunc(liveGroups(sessions...), hasOne))
}

func (s *supervisor) signal(sig syscall.Signal) {
	groups := liveGroups(s.sessions()...)
	for _, p := range s.processes {
		if !p.isReaped.Load() { // so its number is still its own, whatever /proc shows
			groups = append(groups, p.cmd.Process.Pid)
		}
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		_ = signalGroup(group, sig) // fails if it has just ended
	}
}
