package inspect

import (
	"maps"
	"slices"
)

// hangSeconds is how long a call waits before it counts as held up.
const hangSeconds = 1

// A Hang says where the chains of long waits end.
type Hang struct {
	// Waiting are the ranks that have finished no call between the samples, and are held up in one.
	Waiting []int `json:"waiting"`
	// For are the ranks that they wait for, directly or not, and that are not held up themselves.
	// It is empty if they wait only for each other.
	For []int `json:"for"`
	// Seconds is the longest of those waits.
	Seconds float64 `json:"seconds"`
}

// findHang returns nil if no rank is held up.
func findHang(before, after Sample) *Hang {
	h, ends := &Hang{}, map[int]bool{}
	for rank := range after {
		earlier, s := before[rank].Status, after[rank].Status
		// A rank that goes on making calls is not held up by a receive that it has posted.
		if earlier == nil || s == nil || s.Totals.Calls != earlier.Totals.Calls || len(s.awaited(hangSeconds)) == 0 {
			continue
		}
		h.Waiting, h.Seconds = append(h.Waiting, rank), max(h.Seconds, slices.MaxFunc(s.Calls, byWait).Seconds)
		for _, peer := range s.awaited(hangSeconds) {
			ends[peer] = true
		}
	}
	if len(h.Waiting) == 0 {
		return nil
	}
	for _, rank := range h.Waiting {
		delete(ends, rank)
	}
	h.For = append([]int{}, slices.Sorted(maps.Keys(ends))...)
	return h
}
