package flight

// The rank that comes last to a call is often not the slow one: the first stage of a pipeline ends
// every step last, and a rank may be late in one group because it waited in another. But whichever way
// a delay spreads, all the ranks that it reaches wait, and the one that causes it does not. So a
// straggler is a rank that is much busier than the median rank of a group in which the others wait.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
)

const (
	// margin is the least share of their time that the others must lose to a straggler.
	margin = 0.15
	// leastLoss is the least time that they must lose. Scheduling alone costs less.
	leastLoss = 100 * time.Millisecond
	// leastCalls is how many calls make a rank a working member of a group.
	leastCalls = 3
)

// Straggler is a rank that holds up others.
type Straggler struct {
	Rank        int     // in the world
	Busy, Usual float64 // the share of time outside waits, of this rank and of the median rank of the group that it holds up
}

// Stragglers returns the slowest rank and any that are about as slow, the slowest first, or none if the evidence is weak.
func Stragglers(loads []Load) []Straggler {
	groups := map[string][]member{}
	for i := range loads {
		for _, g := range loads[i].Groups {
			// A load of one wait or one stretch of work has nothing left once that is discounted.
			if l := &loads[i]; g.Calls >= leastCalls && l.Span > max(l.LongestWait, l.LongestWork) {
				groups[g.ID] = append(groups[g.ID], member{l, g})
			}
		}
	}
	byRank := map[int]Straggler{}
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		for _, s := range stragglersOf(groups[id]) {
			if known, ok := byRank[s.Rank]; !ok || s.Usual < known.Usual {
				byRank[s.Rank] = s
			}
		}
	}
	found := slices.SortedFunc(maps.Values(byRank), func(a, b Straggler) int {
		return cmp.Or(cmp.Compare(b.Busy, a.Busy), cmp.Compare(a.Rank, b.Rank))
	})
	if len(found) == 0 {
		return nil
	}
	// A rank that is slow but waits for a slower one holds up nobody yet.
	least := found[0].Busy - margin
	return slices.DeleteFunc(found, func(s Straggler) bool { return s.Busy < least })
}

// A member is a rank as one of its groups sees it.
type member struct {
	*Load
	group GroupLoad
}

func share(part, whole time.Duration) float64 { return float64(part) / float64(whole) }

func (m member) busy() float64        { return share(m.Span-m.Waiting, m.Span) }
func (m member) waitingHere() float64 { return share(m.group.Waiting, m.Span) }

// One pause, as for a checkpoint, makes no straggler. So a suspect is judged without its longest stretch of work, and the others without their longest wait.
func (m member) busyAtLeast() float64 {
	return share(m.Span-m.Waiting-m.LongestWork, m.Span-m.LongestWork)
}
func (m member) busyAtMost() float64 { return share(m.Span-m.Waiting, m.Span-m.LongestWait) }

func stragglersOf(members []member) []Straggler {
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.busyAtMost(), b.busyAtMost()) })
	lessBusy := members[:(len(members)+1)/2]
	median := lessBusy[len(lessBusy)-1]
	waitingHere := 0.0
	for _, m := range lessBusy {
		waitingHere = max(waitingHere, m.waitingHere())
	}
	var found []Straggler
	for _, m := range members[len(lessBusy):] {
		lost := min(m.busyAtLeast()-median.busyAtMost(), waitingHere-m.waitingHere())
		if lost >= margin && lost*float64(min(m.Span, median.Span)) >= float64(leastLoss) {
			found = append(found, Straggler{m.Rank, m.busy(), median.busy()})
		}
	}
	return found
}

// DescribeStragglers returns a line on the result of [Stragglers], which is empty if there are none.
func DescribeStragglers(found []Straggler) string {
	if len(found) == 0 {
		return ""
	}
	s := found[0]
	line := fmt.Sprintf("the straggler is world rank %d: it was busy %.0f%% of the time, and the median rank %.0f%%", s.Rank, 100*s.Busy, 100*s.Usual)
	var others []int
	for _, s := range found[1:] {
		others = append(others, s.Rank)
	}
	if slices.Sort(others); others != nil {
		line += "; about as slow: world " + fault.Ranks(others)
	}
	return line
}
