//go:build unix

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

	"github.com/goc10d/goc10d/internal/platform"
)

// scanInterval paces the search for process groups that the ranks have made, of which no event tells.
const scanInterval = 200 * time.Millisecond

// Run starts the node's ranks and returns once they and their descendants have
// ended and their output is written. When ctx ends they are told to stop, by the
// signal that ended it if it comes from [NotifyContext]. If the job was cut short,
// the error is a *RankError or the cause of ctx. A signal that came when the job
// was already ending is in the error's chain too.
func Run(ctx context.Context, node Node) error {
	// The parent-death signal fires when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer platform.SlackenTimers(len(node.Ranks))()

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	defer signal.Stop(signals)

	s := supervisor{
		node:         node,
		killPipes:    killPipes{},
		exited:       make(chan *process, len(node.Ranks)),
		gone:         make(chan *process, len(node.Ranks)),
		replacements: make(chan replacement, len(node.Ranks)),
	}
	s.startAll(node.Ranks)
	s.wait(ctx, signals)
	for _, l := range s.killPipes {
		l.Close()
	}
	s.finishOutput(ctx)

	err := s.outcome()
	switch signalled, ok := errors.AsType[*SignalError](context.Cause(ctx)); {
	case !ok, errors.Is(err, signalled):
		return err
	case err == nil: // the ranks had the signal first, and have saved and gone
		return signalled
	default:
		return fmt.Errorf("%w; then %w", err, signalled)
	}
}

type supervisor struct {
	node         Node
	processes    []*process
	exited, gone chan *process
	killPipes    killPipes // of the groups that ranks have made
	interrupts   int       // how often SIGINT has come
	// running counts the ranks that have not exited, and present those that may have descendants.
	running, present int

	replacements chan replacement
	replacing    int // the failed ranks whose replacement is yet to come

	failed       []*process       // those that failed before they were told to stop
	cause        error            // why they were told to stop, if not for a failure
	rootCauseDue <-chan time.Time // set by the first failure
	overdue      <-chan time.Time // set once they are told to stop
	killed       []int            // the ranks that outlasted the grace period
}

func (s *supervisor) startAll(ranks []Rank) {
	for _, rank := range ranks {
		p, err := start(s.node, rank)
		if err != nil {
			s.stop(syscall.SIGKILL, fmt.Errorf("start rank %d: %w", rank.Number, err))
			return
		}
		s.processes, s.running, s.present = append(s.processes, p), s.running+1, s.present+1
		go p.watch(s.exited, s.gone)
	}
}

func (s *supervisor) wait(ctx context.Context, signals <-chan os.Signal) {
	cancelled := ctx.Done()
	scan := time.NewTicker(scanInterval)
	defer scan.Stop()
	for s.running > 0 || s.present > 0 || s.replacing > 0 && !s.stopping() {
		select {
		case p := <-s.exited:
			if s.running--; s.node.Replace != nil && p.status != 0 && !s.stopping() {
				s.beginReplacement(p)
			} else {
				s.noteExit(p)
				s.noteShrunk()
			}
		case <-s.gone:
			s.present--
		case r := <-s.replacements:
			s.finishReplacement(r)
		case request := <-s.node.Kill:
			s.kill(request)
		case sig := <-signals:
			s.forward(sig.(syscall.Signal))
		case <-cancelled:
			cancelled = nil
			if !s.stopping() {
				s.stop(stopSignal(context.Cause(ctx)), context.Cause(ctx))
			}
		case <-scan.C:
			s.coverNewGroups()
			platform.ReapOrphans(s.isRank)
		case <-s.rootCauseDue:
			if !s.stopping() {
				s.noteSlowExits()
				s.stop(syscall.SIGTERM, nil)
			}
		case <-s.overdue:
			s.noteKilled()
			s.signal(syscall.SIGKILL)
			s.overdue = time.After(pollInterval) // again, for any that forked meanwhile
		}
		if s.running == 0 && s.replacing == 0 && !s.stopping() {
			s.stop(syscall.SIGTERM, nil) // whatever the ranks left in the background
		}
	}
}

func stopSignal(cause error) syscall.Signal {
	if signalled, ok := errors.AsType[*SignalError](cause); ok && signalled.Signal != syscall.SIGPIPE {
		return signalled.Signal
	}
	return syscall.SIGTERM
}

func (s *supervisor) forward(sig syscall.Signal) {
	switch sig {
	case syscall.SIGINT:
		// The first one also ends the context, which tells the ranks unless they have been told.
		// If another node has told them, it may have had the same Ctrl-C a moment earlier.
		if s.interrupts++; s.interrupts > 1 || s.stopping() && s.cause == nil {
			s.signal(syscall.SIGKILL)
		}
	case syscall.SIGTSTP:
		// Ctrl-Z. The kernel drops SIGTSTP for a session that has no shell.
		s.signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	default:
		s.signal(sig)
	}
}

func (s *supervisor) stopping() bool { return s.overdue != nil }

func (s *supervisor) stop(sig syscall.Signal, cause error) {
	s.cause = cause
	s.overdue = time.After(s.node.Grace)
	s.signal(sig)
	s.signal(syscall.SIGCONT) // a stopped rank could not act on it
}

func (s *supervisor) isRank(pid int) bool {
	return slices.ContainsFunc(s.processes, func(p *process) bool { return p.cmd.Process.Pid == pid && !p.isReaped.Load() })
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
		if !p.isReaped.Load() { // so its number is still its own, whatever the list of processes shows
			groups = append(groups, p.cmd.Process.Pid)
		}
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		_ = signalGroup(group, sig) // fails if it has just ended
	}
}
