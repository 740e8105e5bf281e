package flight

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A [Load] covers the last recentTime, or the last recentCalls if those took longer, as far as the rings reach.
const (
	recentTime  = 30 * time.Second
	recentCalls = 64
)

// Load tells how a rank has lately divided its time between waiting in calls and its own work. It
// holds only durations by that rank's clock, so the loads of different hosts can be compared.
type Load struct {
	Rank        int           `json:"rank"` // in the world
	Span        time.Duration `json:"span"`
	Waiting     time.Duration `json:"waiting"` // in any group; waits that overlap count once
	LongestWait time.Duration `json:"longest_wait"`
	LongestWork time.Duration `json:"longest_work"`
	Groups      []GroupLoad   `json:"groups,omitempty"`
}

// GroupLoad is the part of a [Load] that belongs to one group.
type GroupLoad struct {
	ID      string        `json:"id"`
	Calls   int           `json:"calls"`
	Waiting time.Duration `json:"waiting"`
}

// A wait is the time for which a finished call blocked the program, which may be none.
type wait struct {
	from, to Time
	record   *Record
}

// LoadOf sums up one rank's records of all its groups. A rank that has finished no call lately has no Span.
func LoadOf(records []*Record) Load {
	if len(records) == 0 {
		return Load{}
	}
	load := Load{Rank: records[0].worldRank()}
	waits := recent(finishedWaits(records), records)
	if len(waits) == 0 {
		return load
	}
	merged := union(waits)
	load.Span, load.Waiting = merged[len(merged)-1].to.Sub(merged[0].from), total(merged)
	for i, w := range merged {
		load.LongestWait = max(load.LongestWait, w.to.Sub(w.from))
		if i > 0 {
			load.LongestWork = max(load.LongestWork, w.from.Sub(merged[i-1].to))
		}
	}
	byGroup := map[*Record][]wait{}
	for _, w := range waits {
		byGroup[w.record] = append(byGroup[w.record], w)
	}
	for _, r := range records {
		if own := byGroup[r]; own != nil {
			load.Groups = append(load.Groups, GroupLoad{r.GroupID, len(own), total(union(own))})
		}
	}
	return load
}

// finishedWaits returns a wait for each call that succeeded or was withdrawn, in the order of their beginning.
func finishedWaits(records []*Record) []wait {
	var waits []wait
	add := func(r *Record, c *Call) {
		if end := cmp.Or(c.End, c.Start); c.State == Done || c.State == Withdrawn {
			waits = append(waits, wait{end - Time(max(c.Waited, 0)), end, r})
		}
	}
	var collectives []Time
	for _, r := range records {
		for i := range r.Collectives {
			add(r, &r.Collectives[i])
			collectives = append(collectives, r.Collectives[i].Start)
		}
	}
	slices.Sort(collectives)
	for _, r := range records {
		background := backgroundTags(r, collectives)
		for i := range r.Transfers {
			if c := &r.Transfers[i]; c.Kind != "Recv" || !background[c.Tag] {
				add(r, c)
			}
		}
	}
	slices.SortFunc(waits, func(a, b wait) int { return cmp.Compare(a.from, b.from) })
	return waits
}

// backgroundTags finds the tags that a goroutine of its own receives, as for control messages. Such a
// receive does not block the rank, which shows in that most collectives start during one.
func backgroundTags(r *Record, collectives []Time) map[int]bool {
	if len(r.Transfers) == 0 {
		return nil
	}
	before := func(t Time) int {
		n, _ := slices.BinarySearch(collectives, t)
		return n
	}
	during, last := map[int]int{}, r.Transfers[0].Start
	for _, c := range r.Transfers {
		if c.Kind == "Recv" && c.Waited > 0 {
			// Calls that follow each other closely share a reading of the clock, so the edges do not count.
			during[c.Tag] += max(before(c.End)-before(c.End-Time(c.Waited)+1), 0)
			last = max(last, c.End)
		}
	}
	background := map[int]bool{}
	for tag, n := range during {
		background[tag] = n > 0 && 2*n > before(last)-before(r.Transfers[0].Start)
	}
	return background
}

// recent drops the waits that are old, or from a time of which a full ring has forgotten the calls.
func recent(waits []wait, records []*Record) []wait {
	if len(waits) == 0 {
		return nil
	}
	last := slices.MaxFunc(waits, func(a, b wait) int { return cmp.Compare(a.to, b.to) }).to
	from := min(last-Time(recentTime), waits[max(len(waits)-recentCalls, 0)].from)
	written := Time(math.MinInt64)
	for _, r := range records {
		written = max(written, r.Written)
		for _, calls := range [][]Call{r.Collectives, r.Transfers} {
			if len(calls) >= Capacity {
				from = max(from, calls[len(calls)-Capacity].Start)
			}
		}
	}
	if written.Sub(last) > max(last.Sub(from), recentTime) {
		return nil // the job hangs or is idle, and who was slow before says nothing about that
	}
	return slices.DeleteFunc(waits, func(w wait) bool { return w.from < from })
}

// union merges the waits that overlap.
func union(waits []wait) []wait {
	var merged []wait
	for _, w := range waits {
		if n := len(merged); n > 0 && w.from <= merged[n-1].to {
			merged[n-1].to = max(merged[n-1].to, w.to)
		} else {
			merged = append(merged, w)
		}
	}
	return merged
}

func total(waits []wait) (sum time.Duration) {
	for _, w := range waits {
		sum += w.to.Sub(w.from)
	}
	return sum
}
