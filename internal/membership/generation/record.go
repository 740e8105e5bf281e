// Package generation is the protocol by which the members of an elastic job agree on its next group.
//
// The members share one [Record], which they change by compare-and-set. A [Process] says what one
// member wants it to become. Neither does any I/O or reads a clock, so a simulation can run them.
//
// Three rules make it safe. A generation forms only when every member of the last has left its
// group or has been evicted. It needs a member that holds the last one's state, and as that member has
// left a group whose every step needs it, the old group cannot go on. And the program runs only once
// all members have the state of the one with the highest step.
//
// Newcomers have to prove themselves, as newcomer.go explains.
package generation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

const (
	// MaxMembers bounds a generation. All members write the record at a change, so its cost is cubic.
	MaxMembers = 256
	// maxRetries is how many generations in a row may fail with the same members at the same step.
	maxRetries = 5
)

// A Phase is where the job stands.
type Phase string

// The first three allow another generation to form.
const (
	Starting  Phase = ""         // no generation has formed yet
	Resizing  Phase = "resizing" // its members are leaving the generation, all at one step
	Broken    Phase = "broken"   // the generation has failed or lost a member
	Active    Phase = "active"
	Succeeded Phase = "succeeded"
	Failed    Phase = "failed"
)

// A Status is where a member stands.
type Status string

// A member that is Waiting during an Active generation is a newcomer or a spare.
const (
	Waiting Status = "waiting"
	Running Status = "running"
	Done    Status = "done" // its function has returned nil, and the others' may yet fail
)

// An Identity tells one process from all others.
type Identity struct {
	Process string // random
	Name    string // for people
	Host    string
	Order   int // ranks are given in this order, and then in that of arrival
}

// A Member is a process for as long as it keeps one lease.
type Member struct {
	Identity
	Lease string
	// Store is the address at which it offers to serve the group's store, and Local says that it is on loopback.
	Store string
	Local bool

	Status   Status
	Rank     int
	HasState bool  // that the next generation may start from
	Step     int64 // of that state

	Standing         Standing
	TrialPeers       []string // the leases of the members in a candidate's trial
	Trials           int      // that it has asked for
	FailedProbations int
}

// Settings are what all members must agree on.
type Settings struct {
	Min, Max int
	Backend  string
	// A member with shorter times would break generations, and one with longer times would hold them up.
	Silence, Timeout, HostTimeout time.Duration
	SkipCallCheck                 bool
}

// Difference names the first setting in which a process differs from the job's, or is empty.
func (s Settings) Difference(own Settings) string {
	ours, theirs := s.describe(), own.describe()
	for i := range ours {
		if ours[i] != theirs[i] {
			return fmt.Sprintf("the job has %s, and this process has %s", ours[i], theirs[i])
		}
	}
	return ""
}

func (s Settings) describe() []string {
	return []string{
		fmt.Sprintf("%d to %d members on %s", s.Min, s.Max, s.Backend), fmt.Sprint("SkipCallCheck ", s.SkipCallCheck),
		fmt.Sprint("Silence ", s.Silence), fmt.Sprint("Timeout ", s.Timeout), fmt.Sprint("HostTimeout ", s.HostTimeout),
	}
}

// A Failure says why a job has ended.
type Failure struct {
	Kind    FailureKind
	Process string // in which the program failed
	Message string
}

// A FailureKind selects the error that a Failure matches.
type FailureKind string

// Only a ProgramFailed has a Process.
const (
	ProgramFailed FailureKind = "program"
	StateLost     FailureKind = "state lost"
	TimedOut      FailureKind = "timed out"
	Unreachable   FailureKind = "unreachable"
	TooFew        FailureKind = "too few"
)

// A Record is the whole membership of a job. The zero Record is that of a job that nobody has joined.
type Record struct {
	Version int64  // so that no two records are equal
	Job     string // random
	Settings
	Phase    Phase
	Members  []Member    // in the order of their arrival
	Evicted  []Identity  // the latest that have not come back, for a launcher to kill
	Rejected []Rejection // the latest
	// Absent are the evicted members that may have the last generation's state, and are not known to be dead.
	Absent []Member

	// These describe the last generation to form. The first has the Number 1.
	Number, Size int
	Root         int    // the rank that gives its state to the others
	Step         int64  // of that state
	Server       Member // which serves its store
	Changed      bool   // a member has come or gone since
	Retries      int
	LastError    string
	Disputed     bool // LastError is that of a Disputed ending

	Failure Failure
}

// Decode takes no bytes for the zero Record.
func Decode(data []byte) (r Record, _ error) {
	if len(data) == 0 {
		return r, nil
	}
	if err := json.Unmarshal(data, &r); err != nil || r.Version < 1 {
		return r, fmt.Errorf("the registry holds %.40q where the job's record belongs", data)
	}
	return r, nil
}

// Encode cannot fail, as a record holds only numbers and strings.
func (r Record) Encode() []byte {
	data, _ := json.Marshal(r)
	return data
}

// Ended reports whether the record is final.
func (r Record) Ended() bool { return r.Phase == Succeeded || r.Phase == Failed }

// Has reports whether a process is a member, under any lease.
func (r Record) Has(process string) bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.Process == process })
}

// AwaitsState reports whether the job can go on only if an absent member comes back.
func (r Record) AwaitsState() bool {
	return !r.Ended() && len(r.Absent) > 0 && !r.any(Running) && !r.hasState()
}

func (r Record) hasState() bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.HasState })
}

// With returns the members that have a status.
func (r Record) With(status Status) []Member {
	return slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return m.Status != status })
}

func (r Record) any(status Status) bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.Status == status })
}

func (r Record) index(lease string) int {
	return slices.IndexFunc(r.Members, func(m Member) bool { return m.Lease == lease })
}

func (r *Record) fail(kind FailureKind, format string, args ...any) {
	r.Phase, r.Failure = Failed, Failure{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func (r *Record) remove(i int) {
	switch r.Members[i].Status {
	case Running:
		r.Phase, r.Changed = Broken, true
	case Waiting, Done:
		r.Changed = r.Changed || r.Members[i].HasState || r.Members[i].Standing == OnProbation
	}
	r.Members = slices.Delete(r.Members, i, i+1)
}

func (r *Record) evict(lease string) {
	if i := r.index(lease); i >= 0 {
		r.Evicted = append(r.Evicted, r.Members[i].Identity)
		r.Evicted = r.Evicted[max(0, len(r.Evicted)-r.Max):]
		if m := r.Members[i]; r.Phase != Starting && (m.HasState || m.Status == Running) {
			r.Absent = append(r.Absent, m)
		}
		r.remove(i)
	}
}

// settle ends the job once all members of a generation are done. If any is not, they all have to run again.
func (r *Record) settle() {
	if r.Phase == Active {
		if !r.any(Running) {
			r.Phase = Succeeded
		}
		return
	}
	for i := range r.Members {
		if r.Members[i].Status == Done {
			r.Members[i].Status = Waiting
		}
	}
}

// form starts the next generation if it can. The first waits for Max members until the last call.
func (r *Record) form(lastCall bool) {
	if r.Phase == Active || r.Ended() || r.any(Running) || len(r.Members) == 0 {
		return
	}
	if r.endProbation(); !r.hasState() {
		if !r.AwaitsState() {
			r.fail(StateLost, "every member of generation %d has gone, and the state with them", r.Number)
		}
		return
	}
	ranks := r.eligible()
	if len(ranks) < r.Min || r.Phase == Starting && len(ranks) < r.Max && !lastCall {
		return
	}
	// Beyond Max, the last stay spares. Where several would do, the more trusted gives the state and serves the store.
	ranks = ranks[:min(len(ranks), r.Max)]
	root := slices.MaxFunc(ranks, byState)
	// Those that reach the registry by loopback share its host, and can reach any other member.
	server := ranks[max(0, slices.IndexFunc(ranks, func(m *Member) bool { return !m.Local }))]
	if i := slices.IndexFunc(ranks, func(m *Member) bool { return m.Host != server.Host }); server.Local && i >= 0 {
		r.fail(Unreachable, "%s and %s both reach the registry by loopback, so neither knows an address that the other can reach: "+
			"name the registry by an address on their network", server.Name, ranks[i].Name)
		return
	}
	if r.Retries++; r.Phase == Starting || r.Changed || len(ranks) != r.Size || root.Step != r.Step {
		r.Retries = 0
	}
	if r.Retries == maxRetries {
		r.fail(Unreachable, "%d generations in a row have ended at step %d, though no member came or went; the last error was: %s",
			maxRetries, r.Step, r.LastError)
		return
	}
	slices.SortFunc(ranks, func(a, b *Member) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(r.index(a.Lease), r.index(b.Lease)))
	})
	for rank, m := range ranks {
		if m.Status, m.Rank = Running, rank; r.Phase == Starting {
			m.Standing = Established
		} else if m.Standing == Admitted {
			m.Standing = OnProbation
		}
	}
	for i, m := range r.Members {
		r.Members[i].HasState = m.HasState && m.Status == Running // a spare falls behind
	}
	r.Phase, r.Number, r.Size, r.Changed = Active, r.Number+1, len(ranks), false
	r.Root, r.Step, r.Server = root.Rank, root.Step, *server
	r.Absent, r.LastError, r.Disputed = nil, "", false
}

func byState(a, b *Member) int {
	switch {
	case a.HasState && b.HasState:
		return cmp.Compare(a.Step, b.Step)
	case a.HasState:
		return 1
	case b.HasState:
		return -1
	}
	return 0
}
