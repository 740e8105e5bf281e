package generation

import (
	"fmt"
	"reflect"
	"slices"
)

// An Ending is how a process's part in a generation ended.
type Ending int

// After Interrupted, the process itself is sound.
const (
	Finished    Ending = iota + 1 // the function returned nil
	Resized                       // it returned at a step that all members agreed on
	Interrupted                   // a peer or a link failed
	Fatal                         // the program failed
	Disputed                      // the program failed during a probation, perhaps because of a newcomer
)

// A Result is what a process has when it has left a generation's group.
type Result struct {
	Ending
	Error string
	// Received says that the generation's state arrived whole.
	Received bool
	// Stepped says that all members are known to have finished a step of the generation.
	Stepped bool
	Step    int64
}

// A Process is one process's side of the protocol. Its owner tells it what has happened through
// the fields and methods, and writes to the registry what [Process.Propose] returns.
type Process struct {
	// Self gets a new Lease through [Process.Renew].
	Self     Member
	Settings Settings

	// Leaving makes it give up its membership once it is in no generation. If its last has broken, it
	// stays for another, in which the program gets to save. Abandoning makes it leave without that.
	Leaving, Abandoning bool
	// LastCall lets the first generation form with fewer than Max members.
	LastCall bool

	expired []string // leases that may still be in the record
	dead    []string // absent processes
	joined  bool     // under this lease

	lastTrial    string
	passed       bool // the last trial
	failedTrials int
	withdrawal   string

	entered int // the last generation that it was a member of
	running bool
	result  Result
	// holds is the generation whose state it has. That is good until another forms without it.
	// Before the first, every process's own state will do.
	holds int
}

// NewProcess returns a process whose own state is at the given step.
func NewProcess(self Member, settings Settings, step int64) *Process {
	return &Process{Self: self, Settings: settings, result: Result{Step: step}}
}

// Running reports whether the process is between Enter and Exit.
func (p *Process) Running() bool { return p.running }

// Expire notes that a lease has run out, which alone evicts a member.
func (p *Process) Expire(lease string) { p.expired = append(p.expired, lease) }

// Bury notes that an absent process has ended, and will not bring the state back.
func (p *Process) Bury(process string) { p.dead = append(p.dead, process) }

// TrustsRefusal reports whether a refused connection to a member's store proves it dead. To a
// candidate on another host it may be a firewall's answer, and a loopback address is not the same everywhere.
func (p *Process) TrustsRefusal(m Member) bool {
	return m.Host == p.Self.Host && m.ip() == p.Self.ip() || !m.Local && p.Self.Standing != Candidate
}

// Observe must see each record that Propose does, first. Records never go back.
func (p *Process) Observe(r Record) {
	i := r.index(p.Self.Lease)
	present := i >= 0
	if present {
		p.Self.Standing, p.Self.FailedProbations = r.Members[i].Standing, r.Members[i].FailedProbations
	}
	if p.joined = p.joined || present; p.joined && !present && !p.IsExpired() {
		p.Expire(p.Self.Lease)
	}
	p.expired = slices.DeleteFunc(p.expired, func(lease string) bool { return lease != p.Self.Lease && r.index(lease) < 0 })
}

// IsExpired reports whether the process needs a new lease to take part again.
func (p *Process) IsExpired() bool { return slices.Contains(p.expired, p.Self.Lease) }

// Renew makes a process that is in no generation a new member.
func (p *Process) Renew(lease string) {
	p.Self.Lease, p.joined = lease, false
	p.standAgain()
}

// Watched returns the lease that this process is to watch, beside its own: that of the next member
// in a ring. Once that is evicted, the one after it is watched.
func (p *Process) Watched(r Record) (lease string, ok bool) {
	i := r.index(p.Self.Lease)
	if i < 0 || len(r.Members) == 1 {
		return "", false
	}
	return r.Members[(i+1)%len(r.Members)].Lease, true
}

// Enter reports whether r has a new generation for this process, and its rank in that. Exit must then follow.
func (p *Process) Enter(r Record) (rank int, ok bool) {
	i := r.index(p.Self.Lease)
	if i < 0 || r.Members[i].Status != Running || p.entered == r.Number || r.Ended() {
		return 0, false
	}
	if p.entered, p.running = r.Number, true; r.Members[i].HasState {
		p.holds = r.Number
	}
	return r.Members[i].Rank, true
}

// MustExit reports whether the generation that the process is in cannot go on.
func (p *Process) MustExit(r Record) bool {
	return p.running && (r.Phase == Broken || r.Ended() || p.IsExpired())
}

// HasState reports whether the process has the state of the generation that it last entered.
func (p *Process) HasState() bool { return p.holds == p.entered }

// Exit notes that the process has left the generation's group for good.
func (p *Process) Exit(result Result) {
	if p.running, p.result = false, result; result.Received {
		p.holds = p.entered
	}
}

// HasFinished reports whether the process's function returned nil in the last generation of r.
func (p *Process) HasFinished(r Record) bool {
	return !p.running && p.entered == r.Number && p.result.Ending == Finished
}

// HasLeft reports whether a process that is Leaving, or has been rejected, has nothing more to do.
func (p *Process) HasLeft(r Record) bool {
	_, isRejected := r.RejectionOf(p.Self.Process)
	return (isRejected || p.Leaving && p.withdrawal == "") && !p.running && !r.Has(p.Self.Process)
}

// StaysToSave reports whether a process that is Leaving waits for another generation. It
// does not if the job is short of members, or if the same ones have failed twice in a row.
func (p *Process) StaysToSave(r Record) bool {
	ready := slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return m.Standing == Candidate })
	return p.Leaving && !p.Abandoning && !p.IsExpired() && p.holds == r.Number && len(ready) >= r.Min && r.Retries < 2 &&
		(p.result.Ending == Interrupted || p.result.Ending == Disputed)
}

// Propose returns what r is to become, if anything. It depends on no earlier
// proposal, so it does not matter if the answer to one is lost.
func (p *Process) Propose(r Record) (_ Record, changed bool) {
	if r.Ended() || p.IsExpired() || p.HasLeft(r) {
		return r, false
	}
	next := r
	next.Members, next.Evicted = slices.Clone(r.Members), slices.Clone(r.Evicted)
	next.Rejected, next.Absent = slices.Clone(r.Rejected), slices.Clone(r.Absent)
	if next.Version == 0 {
		next.Job, next.Settings = p.Self.Process, p.Settings
	}
	if p.withdrawal != "" && !p.running {
		next.reject(p.Self.Identity, p.withdrawal)
	} else {
		p.report(&next)
	}
	if !next.Ended() {
		for _, lease := range p.expired {
			next.evict(lease)
		}
		next.Evicted = slices.DeleteFunc(next.Evicted, func(who Identity) bool { return next.Has(who.Process) })
		next.Absent = slices.DeleteFunc(next.Absent, func(m Member) bool {
			// One whose address this process has got is dead, too.
			return slices.Contains(p.dead, m.Process) || next.Has(m.Process) || m.Store == p.Self.Store && m.Host == p.Self.Host
		})
		next.settle()
	}
	if i := next.index(p.Self.Lease); i >= 0 && p.Leaving && next.Members[i].Status == Waiting && !p.StaysToSave(next) {
		next.remove(i)
	} else if i >= 0 {
		p.apply(&next)
	}
	if next.form(p.LastCall); reflect.DeepEqual(next, r) {
		return r, false
	}
	next.Version++
	return next, true
}

// report brings the process's own entry up to date.
func (p *Process) report(r *Record) {
	i := r.index(p.Self.Lease)
	if i < 0 {
		i, r.Members = len(r.Members), append(r.Members, p.Self)
	} else if r.Members[i].Status != Running || p.running || p.entered != r.Number {
		return
	}
	m := &r.Members[i]
	wasRunning := m.Status == Running
	m.Status, m.HasState, m.Step = Waiting, p.holds == r.Number, p.result.Step
	if !wasRunning {
		return
	}
	if p.result.Stepped {
		r.establish()
	}
	switch p.result.Ending {
	case Finished:
		m.Status = Done
	case Fatal:
		if m.Standing == OnProbation {
			r.Phase = Broken
			r.reject(m.Identity, p.result.Error)
			return
		}
		r.fail(ProgramFailed, "%s failed: %s", m.Name, p.result.Error)
		r.Failure.Process = m.Process
	case Resized:
		if r.Phase == Active {
			r.Phase = Resizing
		}
	case Interrupted:
		r.Phase = Broken
	case Disputed:
		if r.Phase = Broken; m.Standing == OnProbation {
			m.FailedProbations++ // of newcomers that have to come together, one that fails by itself goes first
		}
		if !r.Disputed {
			r.Disputed, r.LastError = true, p.result.Error
		}
	}
	if r.LastError == "" {
		r.LastError = p.result.Error
	}
}

// GiveUp returns the record that ends the job because no generation has followed r in time.
func GiveUp(r Record, waited fmt.Stringer) Record {
	if running := r.With(Running); len(running) > 0 {
		r.fail(TimedOut, "%s is alive, but its function has not returned in the %v since generation %d ended", running[0].Name, waited, r.Number)
	} else if r.AwaitsState() {
		r.fail(StateLost, "every member of generation %d has gone, and none has come back with the state in %v", r.Number, waited)
	} else {
		r.fail(TimedOut, "after %v the job has %d of the %d members that it needs%s", waited, len(r.eligible()), r.Min, r.disputedError())
	}
	r.Version++
	return r
}

// disputedError is for the failure of a job that is short of members: it may have rejected them for its own error.
func (r Record) disputedError() string {
	if !r.Disputed {
		return ""
	}
	return "; the last error was: " + r.LastError
}
