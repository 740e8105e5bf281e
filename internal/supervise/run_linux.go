package supervise

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// settleTime is how long the other ranks are left alone after a failure, so that
// the one that caused it ends with its own exit code and not by our signal.
const settleTime = time.Second

// Run starts the node's ranks and returns once they and their descendants have
// ended and their output is written. If the job was cut short, the error is a
// *RankError, a *SignalError or the cause of ctx.
func Run(ctx context.Context, node Node) error {
	// The parent-death signal fires when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}

	s := supervisor{
		grace:  node.Grace,
		exited: make(chan *process, len(node.Ranks)),
		gone:   make(chan *process, len(node.Ranks)),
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

	if len(s.failed) == 0 {
		return s.cause
	}
	failures := make([]*RankError, len(s.failed))
	for i, p := range s.failed {
		failures[i] = &RankError{Rank: p.rank, Status: p.status, LastWords: p.lastWords.line}
	}
	return rootCause(failures, node.BlamesPeer)
}

type supervisor struct {
	grace        time.Duration
	processes    []*process
	exited, gone chan *process

	failed  []*process       // those that failed before they were told to stop
	cause   error            // why they were told to stop, if not for a failure
	settled <-chan time.Time // set by the first failure
	overdue <-chan time.Time // set once they are told to stop
}

func (s *supervisor) wait(ctx context.Context, signals <-chan os.Signal) {
	cancelled := ctx.Done()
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
		case <-s.settled:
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
		s.settled = time.After(settleTime)
	}
}

func (s *supervisor) forward(sig syscall.Signal) {
	switch {
	case sig == syscall.SIGUSR1, sig == syscall.SIGUSR2, sig == syscall.SIGCONT:
		s.signal(sig)
	case sig == syscall.SIGTSTP:
		// Ctrl-Z. The kernel drops SIGTSTP for a session that has no shell.
		s.signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case !s.stopping():
		s.stop(sig, &SignalError{Signal: sig})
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

func (s *supervisor) signal(sig syscall.Signal) {
	var sessions []int
	for _, p := range s.processes {
		if !p.isGone.Load() { // else its number may be somebody else's by now
			sessions = append(sessions, p.cmd.Process.Pid)
		}
	}
	groups := slices.Concat(sessions, liveGroups(sessions...))
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		_ = syscall.Kill(-group, sig) // fails if it has just ended
	}
}
