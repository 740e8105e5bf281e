package generation

import (
	"cmp"
	"fmt"
	"net"
	"slices"
)

// A newcomer proves itself twice. First it forms a trial group with one member of each host, while they
// train. Then it is on probation until the job has made a step with it: if that generation fails, the
// failure counts against its newcomers, and does not end the job. A real error comes back without them.

const (
	// maxTrials is how many trials of a candidate may fail, since a peer may be at fault.
	maxTrials = 3
	// maxFailedProbations bounds the probations of a newcomer that cannot be shown to be the one at fault.
	maxFailedProbations = 5
)

// A Standing is how far a member has proved itself.
type Standing string

// The members of the first generation are Established at once.
const (
	Candidate   Standing = ""
	Admitted    Standing = "admitted"  // it has passed its trial
	OnProbation Standing = "probation" // it is a newcomer in the last generation
	Established Standing = "established"
)

// A Rejection says why a process may not join.
type Rejection struct {
	Identity
	Reason string
}

// A Trial is a group that a candidate, which is its rank 0, forms with its peers.
type Trial struct {
	Name  string // unlike that of any other trial or generation
	Ranks []Member
	Rank  int // of this process
}

// Server returns the rank that serves the trial's store.
func (t Trial) Server() Member {
	return t.Ranks[max(0, slices.IndexFunc(t.Ranks, func(m Member) bool { return !m.Local }))]
}

// RejectionOf returns why a process was rejected, if it was.
func (r Record) RejectionOf(process string) (reason string, ok bool) {
	i := slices.IndexFunc(r.Rejected, func(rejected Rejection) bool { return rejected.Process == process })
	if i < 0 {
		return "", false
	}
	return r.Rejected[i].Reason, true
}

// HasRoomForNewcomer reports whether the generation should end to admit one.
func (r Record) HasRoomForNewcomer() bool {
	return r.Size < r.Max && slices.ContainsFunc(r.Members, func(m Member) bool { return m.Status == Waiting && m.Standing != Candidate })
}

// IsProbation reports whether the last generation has a newcomer with which no step is known to have been made.
func (r Record) IsProbation() bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.Standing == OnProbation })
}

// NeedsNewcomers reports whether the job would be short of Min without those on probation. They are then not
// timed, since it could only wait in their place, and a slow stage may be the program's own, such as its last save.
func (r Record) NeedsNewcomers() bool {
	others := slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return m.Standing == OnProbation || m.Standing == Candidate })
	return len(others) < r.Min
}

// OldestRank returns the rank that has been a member for longest, and so knows best how long a step takes.
func (r Record) OldestRank() int {
	for _, m := range r.With(Running) {
		if m.Standing == Established {
			return m.Rank
		}
	}
	return r.Root
}

// LateNewcomers returns the newcomers that alone keep the last generation from ending. They may be evicted.
func (r Record) LateNewcomers() []Member {
	running := r.With(Running)
	if r.Ended() || len(r.stateHolders()) == 0 || r.Phase != Broken && r.NeedsNewcomers() ||
		slices.ContainsFunc(running, func(m Member) bool { return m.Standing != OnProbation }) {
		return nil
	}
	return running
}

// stateHolders returns the established members that have the state, or are in the generation that gives it to them.
func (r Record) stateHolders() []Member {
	return slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool {
		return m.Standing != Established || !m.HasState && m.Status != Running
	})
}

// trialOf returns the trial that a member has asked for, unless a peer has gone.
func (r Record) trialOf(m Member) (Trial, bool) {
	t := Trial{Name: fmt.Sprint("trial-", m.Lease, "-", m.Trials), Ranks: []Member{m}}
	for _, lease := range m.TrialPeers {
		i := r.index(lease)
		if i < 0 {
			return t, false
		}
		t.Ranks = append(t.Ranks, r.Members[i])
	}
	return t, m.Standing == Candidate && len(m.TrialPeers) > 0
}

// choosePeers returns one state holder of each host, or none if those of a host are all in a trial. So newcomers
// cost a member one more group at most. The holders take turns, to get past one that is stuck.
func (r Record) choosePeers(turn int) (leases []string) {
	busy := map[string]bool{}
	for _, m := range r.Members {
		if _, ok := r.trialOf(m); ok {
			for _, lease := range m.TrialPeers {
				busy[lease] = true
			}
		}
	}
	holders, hasPeer := r.stateHolders(), map[[2]string]bool{}
	for i := range holders {
		m := holders[(i+turn)%len(holders)]
		host := [2]string{m.Host, m.ip()}
		if !hasPeer[host] && !busy[m.Lease] {
			leases = append(leases, m.Lease)
		}
		hasPeer[host] = hasPeer[host] || !busy[m.Lease]
	}
	if len(leases) < len(hasPeer) {
		return nil
	}
	return leases
}

func (m Member) ip() string {
	ip, _, _ := net.SplitHostPort(m.Store)
	return ip
}

func (r *Record) reject(who Identity, reason string) {
	r.Rejected = append(r.Rejected, Rejection{who, reason})
	r.Rejected = r.Rejected[max(0, len(r.Rejected)-r.Max):]
	if i := slices.IndexFunc(r.Members, func(m Member) bool { return m.Identity == who }); i >= 0 {
		r.remove(i)
	}
}

// establish ends the probation of the generation's newcomers in their favour.
func (r *Record) establish() {
	for i, m := range r.Members {
		if m.Standing == OnProbation {
			r.Members[i].Standing, r.Members[i].FailedProbations = Established, 0
		}
	}
}

// endProbation ends the probation in a generation that all have left without a step. If it broke with no member
// lost, it counts against each newcomer. One that was alone is rejected, for a mere lost link only the second time.
func (r *Record) endProbation() {
	if len(r.stateHolders()) == 0 { // whoever has the state is the job now
		for i, m := range r.Members {
			if m.HasState && r.Phase != Starting {
				r.Members[i].Standing, r.Members[i].TrialPeers = Established, nil
			}
		}
	}
	newcomers := slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return m.Standing != OnProbation })
	atFault := r.Phase == Broken && !r.Changed
	for _, newcomer := range newcomers {
		m := &r.Members[r.index(newcomer.Lease)]
		if m.Standing = Admitted; !atFault {
			continue
		}
		m.FailedProbations, r.Changed = m.FailedProbations+1, true
		if m.FailedProbations >= maxFailedProbations || len(newcomers) == 1 && (r.Disputed || m.FailedProbations > 1) {
			r.reject(m.Identity, fmt.Sprintf("generation %d failed before it had made a step with it: %s", r.Number, r.LastError))
		}
	}
}

// eligible returns the members that may be in the next generation, the more trusted first. Beyond the need
// for Min, a newcomer that has failed before comes alone, so that the fault shows, and only once the job has made a step.
func (r *Record) eligible() []*Member {
	var trusted, fresh, suspects []*Member
	for i := range r.Members {
		switch m := &r.Members[i]; {
		case m.Standing == Established || r.Phase == Starting:
			trusted = append(trusted, m)
		case m.Standing == Admitted && m.FailedProbations == 0:
			fresh = append(fresh, m)
		case m.Standing == Admitted:
			suspects = append(suspects, m)
		}
	}
	slices.SortStableFunc(trusted, func(a, b *Member) int { return byState(b, a) })
	slices.SortStableFunc(suspects, func(a, b *Member) int { return cmp.Compare(a.FailedProbations, b.FailedProbations) })
	wanted := max(0, r.Min-len(trusted)-len(fresh))
	if r.Phase == Resizing && len(fresh) == 0 {
		wanted = max(wanted, 1)
	}
	return slices.Concat(trusted, fresh, suspects[:min(wanted, len(suspects))])
}

// Trial returns the one in which the process has a part, if any.
func (p *Process) Trial(r Record) (Trial, bool) {
	for _, m := range r.Members {
		if m.Lease != p.Self.Lease && !slices.Contains(m.TrialPeers, p.Self.Lease) {
			continue
		}
		if t, ok := r.trialOf(m); ok && !r.Ended() {
			t.Rank = 1 + slices.Index(m.TrialPeers, p.Self.Lease)
			return t, true
		}
	}
	return Trial{}, false
}

// EndTrial notes how a trial has ended. The failure is empty if it has passed. A peer
// calls it only if the candidate has failed to, so that one which hangs keeps no other out.
func (p *Process) EndTrial(name, failure string) {
	if p.lastTrial, p.passed = name, failure == ""; p.passed || p.Self.Standing != Candidate {
		return
	}
	if p.failedTrials++; p.failedTrials == maxTrials {
		p.Withdraw(failure)
	}
}

// Withdraw makes a process that is in no generation reject itself, so that the job can say why.
func (p *Process) Withdraw(reason string) { p.withdrawal = cmp.Or(p.withdrawal, reason) }

// apply takes a candidate through its trials, and a peer out of one that it has ended.
func (p *Process) apply(r *Record) {
	i := r.index(p.Self.Lease)
	m := &r.Members[i]
	switch t, ok := p.Trial(*r); {
	case ok && t.Name == p.lastTrial: // after a failure, other candidates may get the peers first
		candidate := &r.Members[r.index(t.Ranks[0].Lease)]
		if candidate.TrialPeers = nil; p.passed && candidate == m {
			m.Standing = Admitted
		}
	case !ok && m.Standing == Candidate:
		if m.TrialPeers = r.choosePeers(i + m.Trials); m.TrialPeers != nil {
			m.Trials++
		}
	}
}

// standAgain decides as what an evicted process comes back. A newcomer that held up a generation starts over.
func (p *Process) standAgain() {
	switch self := &p.Self; {
	case self.Standing == Established:
	case self.Standing == OnProbation && p.result.Stepped:
		self.Standing, self.FailedProbations = Established, 0
	case self.Standing == OnProbation:
		if self.Standing, self.FailedProbations = Candidate, self.FailedProbations+2; self.FailedProbations >= maxFailedProbations {
			p.Withdraw("it was evicted again and again before the job had made a step with it")
		}
	default:
		self.Standing = Candidate
	}
}
