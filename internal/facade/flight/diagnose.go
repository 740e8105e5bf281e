package flight

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
)

// noticeable is the least lateness worth a line. Scheduling alone causes less.
const noticeable = 50 * time.Millisecond

// Diagnose says in a few lines where the ranks diverged, who was late or left no
// record, and last who is the straggler. The group that failed first comes first.
func (a *Attempt) Diagnose() []string {
	lines := a.reports()
	if line := DescribeStragglers(Stragglers(a.loads())); line != "" {
		lines = append(lines, line)
	}
	return lines
}

func (a *Attempt) loads() (loads []Load) {
	byRank := map[int][]*Record{}
	for _, g := range a.groups {
		for _, r := range g.records {
			byRank[r.worldRank()] = append(byRank[r.worldRank()], r)
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		loads = append(loads, LoadOf(byRank[rank]))
	}
	return loads
}

func (a *Attempt) reports() []string {
	groups := slices.Clone(a.groups)
	slices.SortStableFunc(groups, func(g, h *group) int { return cmp.Compare(g.failedAt(), h.failedAt()) })
	var reports [][]string
	for _, g := range groups {
		if findings := a.findings(g); len(findings) > 0 {
			reports = append(reports, g.report(findings))
		}
	}
	if len(reports) == 0 {
		return groups[0].report([]string{"no recorded call failed, differed or hung"})
	}
	lines := slices.Concat(reports[:min(len(reports), few)]...)
	if len(reports) > few {
		lines = append(lines, fmt.Sprintf("%d more groups have findings; see the timeline", len(reports)-few))
	}
	return lines
}

func (g *group) report(findings []string) []string {
	title := fmt.Sprintf("group %q, size %d, on %s", g.name, len(g.worldRanks), oneLine(g.records[0].Backend))
	if !g.records[0].inWorld() {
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
	findings = append(findings, g.openTransfers()...)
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
			late = append(late, fmt.Sprintf("%s was late: it came %v after %s, when the group had failed",
				r.who(), rounded(stuck[j].Start.Sub(first.Start)), first.record.who()))
		case stuck[j].Start.Sub(first.Start) >= noticeable:
			late = append(late, fmt.Sprintf("%s came %v after %s",
				r.who(), rounded(stuck[j].Start.Sub(first.Start)), first.record.who()))
		}
	}
	heading := fmt.Sprintf("%s, %s on %s", numbered(first.Call), outcome, stuck.who())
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
		return fmt.Sprintf("%s closed the group without making it; %s", r.who(), last)
	case r.Failure != nil:
		return fmt.Sprintf("%s failed in %s without making it; %s", r.who(), oneLine(r.Failure.Op), last)
	case wait < 0:
		return fmt.Sprintf("%s wrote its record %v before that call began; %s", r.who(), rounded(-wait), last)
	default:
		return fmt.Sprintf("%s had not made it %v later; %s%s", r.who(), rounded(wait), last, a.elsewhere(r))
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
				lines = append(lines, fmt.Sprintf("%s did not finish %s in %v",
					r.who(), oneLine(c.String()), rounded(cmp.Or(c.End, r.Written).Sub(c.Start))))
			}
		}
	}
	return firstFew(lines, "sends and receives did not finish")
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
	return []string{g.records[0].name(ranks...) + " left no record (killed, exited first, still running, or on another file system)"}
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
	return []string{fmt.Sprintf("first error, on %s in %s: %s", r.who(), oneLine(r.Failure.Op), oneLine(r.Failure.Error))}
}
