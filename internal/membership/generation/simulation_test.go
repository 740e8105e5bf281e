package generation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var seeds = flag.Uint64("seeds", 400, "the jobs to simulate")

const (
	simSteps     = 8
	maxProcesses = 8
	faultyEvents = 400 // faults stop after so many events, and the job must then end
	maxEvents    = 20_000
)

// A simulation runs the real Process and Record in an order drawn from a seed. It models the rest: a
// registry whose answers come late or never, leases, and groups whose calls finish on only some ranks.
type simulation struct {
	rng       *rand.Rand
	settings  Settings
	records   []Record // every version
	processes []*simProcess
	leases    map[string]bool // whether each is live
	groups    map[int]*simGroup
	faulty    bool
	// isCalm says that the only fault is the coming of newcomers.
	isCalm  bool
	bug     bug
	problem string
	trace   []string
}

// A bug is a rule left out, which the checks must notice.
type bug int

const (
	noBug            bug = iota
	keepsOldState        // an evicted member's state still counts
	blindWrite           // the record is set without being compared
	tornState            // the state is overwritten as it arrives
	lowestStepIsRoot     // the survivors go back
	buriesTheFrozen      // a silent member is taken for dead
	noProbation          // a newcomer's failure is the program's
	leavesUnsaved        // a preempted member leaves after a broken generation
)

// A defect is what is wrong with a newcomer.
type defect int

const (
	sound   defect = iota
	differs        // in its settings
	failsTrials
	hangsInTrial
	failsAlone // in its function
	failsAll   // its function makes that of every member fail
	panics
	hangs // in its function, for good
	defects
)

type simProcess struct {
	*Process
	record       Record
	write        *simWrite
	dead, frozen bool
	defect       defect
	probations   int
	// owesSave says that it is Leaving, and was not at a step that all members agreed on when it left its last generation.
	owesSave bool
	// state lists the generation that made each step, so a step that is lost, doubled or forked shows.
	state []int

	group    *simGroup // nil outside a generation
	rank     int
	stage    int // the calls that it has finished: the broadcast, the barrier, and then one for each step
	received bool
}

type simWrite struct {
	expected int64
	desired  Record
	answer   *Record
}

type simGroup struct {
	Record
	state   []int // the root's
	entered []int // the calls that each rank has entered
	resize  map[int]bool
	exited  bool            // a rank has left, or a link has failed
	defects map[defect]bool // of its members
	steps   int             // the highest that any rank has finished here
}

func (s *simulation) current() Record { return s.records[len(s.records)-1] }

func (s *simulation) check(ok bool, format string, args ...any) {
	if !ok && s.problem == "" {
		s.problem = fmt.Sprintf(format, args...)
	}
}

func (s *simulation) spawn() {
	name := fmt.Sprint("p", len(s.processes))
	self := Member{Identity: Identity{Process: name, Name: name, Order: s.rng.IntN(4), Host: fmt.Sprint(s.rng.IntN(2))}, Store: name}
	p := &simProcess{Process: NewProcess(self, s.settings, 0)}
	if s.current().Number > 0 && s.rng.IntN(2) == 0 {
		p.defect = defect(s.rng.IntN(int(defects)))
	}
	if p.defect == differs {
		p.Withdraw("it differs")
	}
	s.processes = append(s.processes, p)
	s.renew(p)
}

func (s *simulation) renew(p *simProcess) {
	lease := fmt.Sprint(p.Self.Name, "/", len(s.leases))
	s.leases[lease] = true
	p.Renew(lease)
}

// An event is something that may happen next.
type event struct {
	name string
	do   func()
}

func (s *simulation) run() {
	for range 1 + s.rng.IntN(s.settings.Max+1) {
		s.spawn()
	}
	for i := 0; s.problem == ""; i++ {
		var events []event
		s.faulty = i < faultyEvents
		for _, p := range s.processes {
			events = append(events, s.eventsOf(p)...)
		}
		if s.faulty && (len(events) == 0 || s.rng.IntN(25) == 0) {
			events = s.faults()
		}
		if len(events) == 0 && !s.faulty {
			s.checkEnd()
			return
		}
		s.check(i < maxEvents, "the job does not end")
		if len(events) > 0 {
			e := events[s.rng.IntN(len(events))]
			s.trace = append(s.trace, e.name)
			e.do()
		}
	}
}

func (s *simulation) faults() (events []event) {
	if len(s.processes) < maxProcesses {
		events = append(events, event{"spawn", s.spawn}, event{"spawn", s.spawn})
	}
	if s.isCalm {
		return events
	}
	p := s.processes[s.rng.IntN(len(s.processes))]
	add := func(name string, do func()) { events = append(events, event{p.Self.Name + " " + name, do}) }
	add("dies", func() { p.dead = true })
	add("freezes or wakes", func() { p.frozen = !p.frozen })
	add("is silent for too long", func() { s.leases[p.Self.Lease] = false })
	add("is told to leave", func() { p.Leaving = true })
	add("is cancelled", func() { p.Leaving, p.Abandoning = true, true })
	if p.group != nil {
		add("loses a link", func() { p.group.exited = true })
	}
	return events
}

func (s *simulation) eventsOf(p *simProcess) (events []event) {
	add := func(name string, do func()) { events = append(events, event{p.Self.Name + " " + name, do}) }
	if (p.dead || p.frozen) && s.leases[p.Self.Lease] {
		add("lets its lease expire", func() { s.leases[p.Self.Lease] = false })
	}
	if w := p.write; w != nil && w.answer == nil {
		add("has its write applied", func() { s.apply(w) })
	}
	if p.frozen && !s.faulty && !p.dead {
		add("wakes", func() { p.frozen = false })
	}
	if p.dead || p.frozen {
		return events
	}
	if p.group != nil {
		s.groupEvents(p, add)
	}
	if w := p.write; w != nil {
		if w.answer != nil {
			add("reads its answer", func() { p.write = nil; s.read(p, *w.answer) })
			add("sends its write again", func() { w.answer = nil })
		}
		return events
	}
	s.agentEvents(p, add)
	return events
}

func (s *simulation) agentEvents(p *simProcess, add func(string, func())) {
	if !p.Running() && p.record.Ended() || p.HasLeft(p.record) {
		add("exits", func() { p.dead = true })
		return
	}
	if next, changed := p.Propose(p.record); changed {
		add("writes", func() { p.write = &simWrite{expected: p.record.Version, desired: next} })
		return
	}
	if p.IsExpired() && !p.Running() {
		add("takes a new lease", func() { s.renew(p) })
		return
	}
	if newer := s.records[p.record.Version+1:]; len(newer) > 0 {
		add("reads", func() { s.read(p, newer[s.rng.IntN(len(newer))]) })
	}
	watched, _ := p.Watched(p.record)
	for _, lease := range []string{p.Self.Lease, watched} {
		if lease != "" && !s.leases[lease] && !slices.Contains(p.expired, lease) {
			add("sees "+lease+" expire", func() { p.Expire(lease) })
		}
	}
	s.newcomerEvents(p, add)
	for _, m := range p.record.Absent {
		if absent := s.process(m); p.record.AwaitsState() && (absent.dead || s.bug == buriesTheFrozen) {
			add("finds "+m.Name+" dead", func() { p.Bury(m.Process) })
		}
	}
	if !p.LastCall {
		add("hears the last call", func() { p.LastCall = true })
	}
}

func (s *simulation) newcomerEvents(p *simProcess, add func(string, func())) {
	if t, ok := p.Trial(p.record); ok {
		isSilent := func(m Member) bool { return s.process(m).dead || s.process(m).frozen }
		switch {
		case t.Rank != 0 && (s.process(t.Ranks[0]).defect == hangsInTrial || s.faulty && !s.isCalm):
			add("ends a trial", func() { p.EndTrial(t.Name, "no result") })
		case t.Rank != 0:
		case p.defect == hangsInTrial && t.Ranks[0].Trials > 2*maxTrials:
			add("is killed", func() { p.dead = true })
		case p.defect == hangsInTrial:
		case p.defect == failsTrials, s.faulty && slices.ContainsFunc(t.Ranks, isSilent):
			add("fails its trial", func() { p.EndTrial(t.Name, "no link") })
		case !slices.ContainsFunc(t.Ranks, isSilent):
			add("passes its trial", func() { p.EndTrial(t.Name, "") })
		}
	}
	for _, m := range p.record.LateNewcomers() {
		if p.Self.Standing == Established && (s.process(m).defect == hangs || s.faulty && !s.isCalm) {
			add("gives up on "+m.Name, func() { p.Expire(m.Lease); s.leases[m.Lease] = false })
		}
	}
}

func (s *simulation) read(p *simProcess, r Record) {
	if r.Version <= p.record.Version {
		return
	}
	p.record = r
	if p.Observe(r); s.bug == keepsOldState && p.IsExpired() && p.holds > 0 {
		p.holds = r.Number
	}
	if rank, ok := p.Enter(r); ok {
		p.group, p.rank, p.stage, p.received = s.groups[r.Number], rank, 0, false
		if rank == p.group.Root {
			p.group.state = slices.Clone(p.state)
		}
	}
}

func (s *simulation) apply(w *simWrite) {
	last := s.current()
	if w.expected == last.Version || s.bug == blindWrite && !last.Ended() {
		next, err := Decode(w.desired.Encode())
		s.check(err == nil, "%v", err)
		next.Version = last.Version + 1
		s.records = append(s.records, next)
		s.checkChange(last, &s.records[next.Version])
	}
	w.answer = new(s.current())
}

func (s *simulation) checkChange(last Record, next *Record) {
	stayed := 0 // of those that could form a generation
	for _, m := range last.Members {
		if m.Standing != Candidate && next.index(m.Lease) >= 0 {
			stayed++
		}
	}
	for _, m := range last.Members {
		if next.index(m.Lease) < 0 {
			p := s.process(m)
			_, isRejected := next.RejectionOf(m.Process)
			isRejected = isRejected || len(next.Rejected) == next.Max && m.Standing != Established // the list is short
			s.check(!s.leases[m.Lease] || p.Leaving || isRejected, "%s was evicted though it is alive", m.Name)
			s.check(!isRejected || m.Standing != Established, "%s was rejected though it has proved itself", m.Name)
			s.check(!p.owesSave || p.Abandoning || isRejected || !s.leases[m.Lease] || last.Retries > 1 || last.Number != p.entered ||
				m.Standing == Candidate || stayed+1 < next.Min, "%s has left unsaved", m.Name)
		}
	}
	inTrial := map[string]bool{}
	for _, m := range next.Members {
		if t, ok := next.trialOf(m); ok {
			for _, peer := range t.Ranks[1:] {
				s.check(!inTrial[peer.Lease], "%s is in two trials", peer.Name)
				inTrial[peer.Lease] = true
			}
		}
	}
	if next.Failure.Kind == StateLost {
		for _, p := range s.processes {
			s.check(p.dead || p.Leaving || p.holds != last.Number || p.Self.Standing != Established, "the state is said to be lost, but %s may wake with it", p.Self.Name)
		}
	}
	if next.Failure.Kind == ProgramFailed {
		s.check(!s.isCalm && s.process(Member{Identity: Identity{Process: next.Failure.Process}}).Self.Standing == Established, "a newcomer has ended the job")
	}
	if next.Number == last.Number {
		return
	}
	s.check(next.Number == last.Number+1 && s.groups[next.Number] == nil, "generation %d follows %d", next.Number, last.Number)
	s.check(next.Size >= next.Min && next.Size <= next.Max, "a generation of %d", next.Size)
	for _, m := range next.With(Running) {
		if s.bug == lowestStepIsRoot && m.HasState && m.Step < next.Step {
			next.Root, next.Step = m.Rank, m.Step
		}
	}
	for _, m := range next.With(Running) {
		if p := s.process(m); m.HasState && s.leases[m.Lease] {
			s.check(m.Step >= next.Step-1, "%s offers step %d, which is out of date", m.Name, m.Step)
			s.check(p.group == nil, "%s is in two generations", m.Name)
			s.check(int64(len(p.state)) <= next.Step, "step %d of %s is lost", len(p.state), m.Name)
		}
	}
	for number, g := range s.groups {
		// Only a generation's last step may have finished on members that were all lost.
		s.check(int64(g.steps) <= next.Step+1, "generation %d made step %d, and the next starts from %d", number, g.steps, next.Step)
	}
	s.groups[next.Number] = &simGroup{Record: *next, entered: make([]int, next.Size), resize: map[int]bool{}, defects: map[defect]bool{}}
	for _, m := range next.With(Running) {
		p := s.process(m)
		s.groups[next.Number].defects[p.defect] = true
		s.check(p.defect != differs && p.defect != failsTrials && p.defect != hangsInTrial, "%s was admitted without a trial", m.Name)
		if m.Standing == OnProbation && p.defect != sound && s.isCalm {
			p.probations++
			s.check(p.probations <= maxFailedProbations, "%s pauses the job again and again", m.Name)
		}
	}
}

func (s *simulation) process(m Member) *simProcess {
	return s.processes[slices.IndexFunc(s.processes, func(p *simProcess) bool { return p.Self.Process == m.Process })]
}

const (
	broadcastStage = iota
	barrierStage
	_
	steppedStage // the second call in the function
)

func (s *simulation) groupEvents(p *simProcess, add func(string, func())) {
	g := p.group
	exit := func(ending Ending) {
		g.exited, p.group = g.exited || ending != Finished && ending != Resized, nil
		p.owesSave = p.Leaving && ending == Interrupted && p.received
		p.Abandoning = p.Abandoning || ending == Fatal
		p.Leaving = p.Leaving || p.Abandoning
		p.Exit(Result{Ending: ending, Received: p.received, Stepped: p.stage > steppedStage, Step: int64(len(p.state))})
		if s.bug == leavesUnsaved {
			p.result.Ending = map[bool]Ending{true: Resized, false: ending}[p.owesSave]
		}
	}
	if p.write != nil { // the agent is busy, and would take a result only afterwards
		return
	}
	inFunction := p.stage > barrierStage
	if inFunction && p.defect == hangs {
		if p.Self.Standing == Established || p.record.Ended() || p.IsExpired() || len(s.current().stateHolders()) == 0 {
			add("is killed", func() { p.dead = true })
		}
		return
	}
	if inFunction && g.defects[hangs] && p.Self.Standing == Established && g.IsProbation() {
		add("runs out of patience", func() { exit(Interrupted) })
	}
	if g.exited || p.MustExit(p.record) {
		add("fails in its call", func() {
			if s.bug == tornState && p.stage == broadcastStage && len(p.state) > 0 {
				p.state[0] = -1
			}
			exit(Interrupted)
		})
	}
	switch {
	case inFunction && p.defect == panics:
		add("panics", func() { exit(Fatal) })
	case inFunction && (p.defect == failsAlone || g.defects[failsAll]):
		add("fails in its function", func() {
			exit(map[bool]Ending{true: Disputed, false: Fatal}[g.IsProbation() && s.bug != noProbation])
		})
	case inFunction && len(p.state) == simSteps:
		add("finishes", func() { exit(Finished) })
	case g.entered[p.rank] == p.stage:
		add("enters a call", func() {
			g.entered[p.rank]++
			g.resize[p.stage] = g.resize[p.stage] || p.Leaving || p.record.HasRoomForNewcomer() && p.stage >= steppedStage
		})
	case p.stage == broadcastStage && g.entered[g.Root] > 0:
		add("receives the state", func() {
			s.check(int64(len(g.state)) == g.Step && !slices.Contains(g.state, -1), "the root has %v for step %d", g.state, g.Step)
			p.state, p.received, p.stage = slices.Clone(g.state), true, barrierStage
		})
	case p.stage > broadcastStage && slices.Min(g.entered) > p.stage:
		add("finishes a call", func() {
			if p.stage++; p.stage-1 == barrierStage {
				return
			} else if g.resize[p.stage-1] {
				exit(Resized)
				return
			}
			s.makeStep(p)
		})
	}
}

func (s *simulation) makeStep(p *simProcess) {
	g := p.group
	p.state = append(p.state, g.Number)
	g.steps = max(g.steps, len(p.state))
	s.check(len(p.state) == int(g.Step)+p.stage-barrierStage-1, "%s has %v in generation %d", p.Self.Name, p.state, g.Number)
	if next := s.groups[g.Number+1]; next != nil {
		// An evicted member may finish the call that was under way, and no more.
		s.check(next.index(p.Self.Lease) < 0 && int64(len(p.state)) <= next.Step+1, "generations %d and %d both make progress", g.Number, next.Number)
	}
}

// checkEnd is called when nothing more can happen.
func (s *simulation) checkEnd() {
	r := s.current()
	alive := slices.DeleteFunc(slices.Clone(s.processes), func(p *simProcess) bool { return p.dead })
	if s.isCalm {
		s.check(r.Phase == Succeeded || r.Number == 0, "newcomers have kept the job from succeeding: %+v", r)
		for _, rejected := range r.Rejected {
			s.check(s.process(Member{Identity: rejected.Identity}).defect != sound, "%s is sound, and was rejected", rejected.Name)
		}
	}
	switch {
	case r.Phase == Succeeded:
		final := s.process(r.With(Done)[0]).state
		for _, m := range r.With(Done) {
			s.check(len(final) == simSteps && slices.Equal(final, s.process(m).state), "%s ends with %v, and another with %v", m.Name, s.process(m).state, final)
		}
	case r.Failure.Kind == StateLost:
		for _, m := range s.groups[r.Number].Members {
			p := s.process(m)
			s.check(r.index(m.Lease) < 0 || p.holds != r.Number, "the state is said to be lost, but %s has it", m.Name)
		}
	case r.Failure.Kind == Unreachable, r.Failure.Kind == ProgramFailed:
	default:
		s.check(len(alive) < r.Min || r.Version == 0, "%d processes wait for ever in %+v", len(alive), r)
		return
	}
	s.check(len(alive) == 0, "a process outlives the job")
}

func simulate(seed uint64, b bug) *simulation {
	rng := rand.New(rand.NewPCG(seed, 0))
	most := 1 + rng.IntN(4)
	s := &simulation{
		rng: rng, settings: Settings{Min: 1 + rng.IntN(min(most, 2)), Max: most}, bug: b,
		isCalm: rng.IntN(4) == 0, records: []Record{{}}, leases: map[string]bool{}, groups: map[int]*simGroup{},
	}
	s.run()
	return s
}

// Answers from the registry come late or twice, calls finish on only some ranks, and processes die, freeze, leave and lose their
// leases at any point. An old generation must never go on beside a new one, and the job must end once the faults do.
func TestNoOrderOfEventsLosesOrDoublesAStep(t *testing.T) {
	recovered := uint64(0)
	for seed := range *seeds {
		s := simulate(seed, noBug)
		require.Empty(t, s.problem, "seed %d: %q", seed, s.trace)
		if r := s.current(); r.Phase == Succeeded && len(r.Evicted) > 0 && r.Number > 1 {
			recovered++
		}
	}
	t.Logf("%d of %d jobs succeeded after an eviction", recovered, *seeds)
	assert.Greater(t, recovered, *seeds/10)
}

func TestTheSimulationNoticesABrokenRule(t *testing.T) {
	for b := noBug + 1; b <= leavesUnsaved; b++ {
		seed := uint64(0)
		for ; simulate(seed, b).problem == ""; seed++ {
			require.Less(t, seed, uint64(20_000), "bug %d", b)
		}
		t.Logf("bug %d, seed %d: %s", b, seed, simulate(seed, b).problem)
	}
}
