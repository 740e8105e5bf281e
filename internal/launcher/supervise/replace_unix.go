//go:build unix

package supervise

import (
	"slices"
	"syscall"
	"time"
)

// A replacement is what [Node.Replace] has returned.
type replacement struct {
	ranks []Rank
	err   error
}

// beginReplacement clears away a failed rank in the background, since writing its last output may block.
func (s *supervisor) beginReplacement(failed *process) {
	s.processes = slices.DeleteFunc(s.processes, func(p *process) bool { return p == failed })
	s.replacing++
	go func() {
		for killSession(failed) {
			time.Sleep(pollInterval)
		}
		failed.release()
		failed.stderr.open()
		ranks, err := s.node.Replace(failed.failure())
		s.replacements <- replacement{ranks, err}
	}()
}

func (s *supervisor) finishReplacement(r replacement) {
	switch s.replacing--; {
	case s.stopping():
	case r.err != nil:
		s.stop(syscall.SIGTERM, r.err)
	case len(r.ranks) == 0:
		s.noteShrunk()
	default:
		s.startAll(r.ranks)
	}
}

func (s *supervisor) noteShrunk() {
	if s.node.Shrunk != nil && !s.stopping() {
		s.node.Shrunk(s.running + s.replacing)
	}
}

func (s *supervisor) kill(request Kill) {
	for _, p := range s.processes {
		if p.id == request.ID && !p.isReaped.Load() && (!request.IfStopped || hasStopped(p.cmd.Process.Pid)) {
			_ = signalGroup(p.cmd.Process.Pid, syscall.SIGKILL) // fails if it has just ended
		}
	}
}

// killSession reports whether the rank still had descendants.
func killSession(p *process) bool {
	if p.isGone.Load() { // its number may be somebody else's by now
		return false
	}
	groups := liveGroups(p.cmd.Process.Pid)
	for _, group := range groups {
		_ = signalGroup(group, syscall.SIGKILL) // fails if it has just ended
	}
	return len(groups) > 0
}
