package flight

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
)

// noticeable is the least lateness worth a line. Scheduling alone causes less.
const noticeable = 50 * time.Millisecond

// Diagnose says in a few lines where the ranks diverged, and who was late or
// left no record. The group that failed first comes first.
func (a *Attempt) Diagnose() []string {
	groups := slices.Clone(a.groups)
	slices.SortStableFunc(groups, func(g, h *group) int { return cmp.Compare(g.failedAt(), h.failedAt()) })
	var reports [][]string
	for _, g := range groups {
		if findings := a.findings(g); len(findings) > 0 {
			reports = append(reports, g.report(findings))
		}
	}
	if len(reports) == 0 {
		return groups[0].report([]string{"no recorded call failed, differed, hung or came late"})
	}
	lines := slices.Concat(reports[:min(len(reports), few)]...)
	if len(reports) > few {
		lines = append(lines, fmt.Sprintf("%d more groups have findings; see the timeline", len(reports)-few))
	}
	return lines
}

func (g *group) report(findings []string) []string {
	title := fmt.Sprintf("group %q, size %d, on %s", g.name, len(g.worldRanks), oneLine(g.records[0].Backend))
	if first := g.records[0]; first.GroupID != first.Attempt {
		title += ", made of world " + fault.Ranks(g.worldRanks)
	}
	lines := []string{title + ":"}
	for _, finding := range slices.Concat(findings, g.missing(), g.firstError()) {
		lines = append(lines, "  "+finding)
	}
	return lines
}

func (a *Attempt) findings(g *group) []string {
	rounds := g.rounds()
	findings := divergence(rounds)
	if findings == nil {
		findings = a.standstill(g, rounds)
	}
	findings = slices.Concat(findings, g.openTransfers(), g.straggler(rounds))
	if len(findings) == 0 && g.firstFailed() != nil {
		return []string{"no call was under way when the group failed"}
	}
	return findings
}

func (c *Call) open() bool { return c.State != Done && c.State != Refused && c.State != Withdrawn }

// standstill describes the first collective that did not succeed, and the ranks that it waited for.
func (a *Attempt) standstill(g *group, rounds []round) []string {
	i := slices.IndexFunc(rounds, func(r round) bool { return slices.ContainsFunc(r, part.open) })
	if i < 0 {
		return nil
	}
	stuck := slices.DeleteFunc(slices.Clone(rounds[i]), func(p part) bool { return !p.open() })
	first, outcome := stuck.first(), "was still waiting"
	if slices.ContainsFunc(stuck, func(p part) bool { return p.State == Failed }) {
		outcome = "failed"
	}
	var absent, late []string
	for _, r := range g.records {
		j := slices.IndexFunc(stuck, func(p part) bool { return p.record == r })
		switch n := len(r.Collectives); {
		case n == 0 || since(first.Sequence, r.Collectives[n-1].Sequence) > 0:
			absent = append(absent, a.absence(r, first))
		case j < 0:
		case stuck[j].Start > g.failedAt():
			late = append(late, fmt.Sprintf("rank %d was late: it came %v after rank %d, when the group had failed",
				r.Rank, rounded(stuck[j].Start.Sub(first.Start)), first.record.Rank))
		case stuck[j].Start.Sub(first.Start) >= noticeable:
			late = append(late, fmt.Sprintf("rank %d came %v after rank %d",
				r.Rank, rounded(stuck[j].Start.Sub(first.Start)), first.record.Rank))
		}
	}
	heading := fmt.Sprintf("%s, %s on %s", numbered(first.Call), outcome, fault.Ranks(stuck.ranks()))
	return slices.Concat([]string{heading}, firstFew(absent, "ranks did not make it"), firstFew(late, "ranks came late"))
}

// absence says what a rank did in place of a call that another began.
func (a *Attempt) absence(r *Record, missed part) string {
	last := "it had made no collective call"
	if n := len(r.Collectives); n > 0 {
		last = "its last was " + numbered(&r.Collectives[n-1])
	}
	switch wait := r.Written.Sub(missed.Start); {
	case r.Reason == OnClose:
		return fmt.Sprintf("rank %d closed the group without making it; %s", r.Rank, last)
	case r.Failure != nil:
		return fmt.Sprintf("rank %d failed in %s without making it; %s", r.Rank, oneLine(r.Failure.Op), last)
	case wait < 0:
		return fmt.Sprintf("rank %d wrote its record %v before that call began; %s", r.Rank, rounded(-wait), last)
	default:
		return fmt.Sprintf("rank %d had not made it %v later; %s%s", r.Rank, rounded(wait), last, a.elsewhere(r))
	}
}

// elsewhere names a call of another group that r's rank was in.
func (a *Attempt) elsewhere(r *Record) string {
	for _, g := range a.groups {
		for _, other := range g.records {
			if other == r || other.worldRank() != r.worldRank() {
				continue
			}
			for _, c := range slices.Concat(other.Collectives, other.Transfers) {
				if c.open() {
					return fmt.Sprintf("; it was in %s of group %q", oneLine(c.String()), g.name)
				}
			}
		}
	}
	return ""
}

func (g *group) openTransfers() []string {
	var lines []string
	for _, r := range g.records {
		for _, c := range r.Transfers {
			if c.open() {
				lines = append(lines, fmt.Sprintf("rank %d did not finish %s in %v",
					r.Rank, oneLine(c.String()), rounded(cmp.Or(c.End, r.Written).Sub(c.Start))))
			}
		}
	}
	return firstFew(lines, "sends and receives did not finish")
}

// straggler names the rank that held up the successful collectives most.
func (g *group) straggler(rounds []round) []string {
	type tally struct {
		rank, calls int
		total, most time.Duration
		worst       *Call
	}
	tallies := make([]tally, len(g.worldRanks))
	compared := 0
	for _, r := range rounds {
		if len(r) < len(g.records) || slices.ContainsFunc(r, func(p part) bool { return p.State != Done }) {
			continue
		}
		compared++
		last := r.last()
		if last.onlyTakes() {
			continue
		}
		t, delay := &tallies[last.record.Rank], last.Start.Sub(r.first().Start)
		t.rank, t.calls, t.total = last.record.Rank, t.calls+1, t.total+delay
		if delay > t.most {
			t.most, t.worst = delay, last.Call
		}
	}
	t := slices.MaxFunc(tallies, func(a, b tally) int { return cmp.Compare(a.total, b.total) })
	if t.total < noticeable || t.worst == nil {
		return nil
	}
	line := fmt.Sprintf("rank %d came last to %d of %d finished calls, by %v in all; most, by %v, to %s",
		t.rank, t.calls, compared, rounded(t.total), rounded(t.most), numbered(t.worst))
	if slices.ContainsFunc(g.records, func(r *Record) bool { return r.Host != g.records[0].Host }) {
		line += " (if the hosts' clocks agree)"
	}
	return []string{line}
}

// onlyTakes reports a rank that holds up no other, since those that give to it may run ahead.
func (p part) onlyTakes() bool {
	if p.Root == nil {
		return false
	}
	toRoot := strings.HasPrefix(p.Kind, "Reduce") || strings.HasPrefix(p.Kind, "Gather")
	return toRoot == (*p.Root == p.record.Rank)
}

func (g *group) missing() []string {
	recorded := make([]bool, len(g.worldRanks))
	for _, r := range g.records {
		recorded[r.Rank] = true
	}
	var ranks []int
	for rank, ok := range recorded {
		if !ok {
			ranks = append(ranks, rank)
		}
	}
	if ranks == nil {
		return nil
	}
	return []string{fault.Ranks(ranks) + " left no record (killed, exited first, still running, or on another file system)"}
}

// firstFailed returns nil if no rank saw the group fail.
func (g *group) firstFailed() (first *Record) {
	for _, r := range g.records {
		if r.Failure != nil && (first == nil || r.Failure.Time < first.Failure.Time) {
			first = r
		}
	}
	return first
}

func (g *group) failedAt() Time {
	if r := g.firstFailed(); r != nil {
		return r.Failure.Time
	}
	return math.MaxInt64
}

func (g *group) firstError() []string {
	r := g.firstFailed()
	if r == nil {
		return nil
	}
	return []string{fmt.Sprintf("first error, on rank %d in %s: %s", r.Rank, oneLine(r.Failure.Op), oneLine(r.Failure.Error))}
}
