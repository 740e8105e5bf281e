package launcher

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/membership/generation"
)

// A membershipLog words the changes of an elastic job.
type membershipLog struct {
	number   int
	members  []generation.Member // of that generation
	short    int                 // the members that there were when it last said that they were too few
	rejected []generation.Rejection
}

// rejections returns a line for each newcomer that the record has rejected since the last call.
func (l *membershipLog) rejections(r generation.Record, nameOf func(generation.Identity) string) (lines []string) {
	for _, rejected := range r.Rejected {
		if !slices.Contains(l.rejected, rejected) {
			lines = append(lines, fmt.Sprintf("%s has joined and was rejected: %s", nameOf(rejected.Identity), rejected.Reason))
		}
	}
	l.rejected = r.Rejected
	return lines
}

// describe returns a line if the record has a new generation, or too few members for one.
func (l *membershipLog) describe(r generation.Record, nameOf func(generation.Identity) string) string {
	running := r.With(generation.Running)
	if r.Number == l.number {
		if r.Number == 0 || r.Ended() || len(running) > 0 || len(r.Members) >= r.Min || len(r.Members) == l.short {
			return ""
		}
		l.short = len(r.Members)
		return fmt.Sprintf("waiting for ranks: the job has %d and needs %d", len(r.Members), r.Min)
	}

	now := slices.DeleteFunc(slices.Clone(r.Members), func(m generation.Member) bool {
		return m.Status == generation.Waiting && !m.HasState // a spare or a newcomer
	})
	parts := []string{fmt.Sprintf("generation %d has %d of %d ranks, from step %d", r.Number, r.Size, r.Max, r.Step)}
	for _, m := range without(l.members, now) {
		if slices.Contains(r.Evicted, m.Identity) || r.Has(m.Process) { // it may have come back already
			parts = append(parts, nameOf(m.Identity)+" was lost")
		} else if _, isRejected := r.RejectionOf(m.Process); !isRejected {
			parts = append(parts, nameOf(m.Identity)+" has left")
		}
	}
	if l.number > 0 {
		for _, m := range without(now, l.members) {
			parts = append(parts, nameOf(m.Identity)+" has joined")
		}
	}
	l.number, l.members, l.short = r.Number, now, 0
	return strings.Join(parts, "; ")
}

func without(members, others []generation.Member) []generation.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m generation.Member) bool {
		return slices.ContainsFunc(others, func(other generation.Member) bool { return other.Lease == m.Lease })
	})
}
