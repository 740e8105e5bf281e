// Package flight is the flight recorder: a ring that keeps a group's last
// calls, the file that a rank writes them to, and what the files of all ranks
// say together.
package flight

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Capacity is how many finished calls a [Ring] keeps.
const Capacity = 1024

var epoch = time.Now()

// Now reads the monotonic clock, at half the cost of [time.Now].
func Now() time.Duration { return time.Since(epoch) }

// Entry is a call as the ring holds it. Package c10d gives the codes their meaning.
type Entry struct {
	Sequence     uint32
	Kind, DType  uint8
	Finished     bool
	Timed        bool // End is worth a second reading of the clock
	Start, End   time.Duration
	Count, Bytes int
	Op           uint64
	Peer, Tag    int // a collective has its root as Peer
	Err          error

	awaited time.Duration // when the program began to wait for the call, or 0 if it did so from the start
}

// Ring keeps the last calls, and all older ones that have not finished. Its
// owner locks it, so that recording can share a lock that a call takes anyway.
type Ring struct {
	TimesAll bool // gives every call its End, and not just one in each [Resolution]

	clock   clock
	slots   *[Capacity]Entry
	last    uint32
	due     time.Duration     // the first call that starts from then on is timed
	overdue map[uint32]*Entry // unfinished when their slot was needed
}

// Reserve allocates the ring now, which the first Begin would do otherwise.
func (r *Ring) Reserve() {
	r.slots = new([Capacity]Entry)
	for i := range r.slots {
		r.slots[i].Finished = true // touches the pages, whose faults would slow the first calls
	}
}

// Begin returns the entry of a call that starts now. Sequences rise, wrap around, and are never 0.
func (r *Ring) Begin(sequence uint32) *Entry {
	if r.slots == nil {
		r.Reserve()
	}
	e := &r.slots[sequence%Capacity]
	if !e.Finished && e.Sequence != 0 {
		r.setAside(*e)
	}
	r.last = sequence
	*e = Entry{}
	e.Sequence, e.Start = sequence, r.clock.roughly()
	if e.Start >= r.due { // so seldom, a second reading costs nothing
		if e.Timed = true; !r.TimesAll {
			r.due = e.Start + Resolution
		}
	}
	return e
}

func (r *Ring) setAside(e Entry) {
	if r.overdue == nil {
		r.overdue = map[uint32]*Entry{}
	}
	r.overdue[e.Sequence] = &e
}

// End finishes a call and returns its entry, or nil if it has none.
func (r *Ring) End(sequence uint32, err error) *Entry {
	e := &r.slots[sequence%Capacity]
	if e.Sequence != sequence {
		if e = r.overdue[sequence]; e == nil {
			return nil
		}
		delete(r.overdue, sequence)
	}
	e.Finished = true
	if e.Timed || err != nil {
		e.End, e.Err = r.clock.exactly(), err
	}
	return e
}

// Now is [Now], and no later reading of the ring's is earlier.
func (r *Ring) Now() time.Duration { return r.clock.exactly() }

// RoughlyNow is [Now] to about [Resolution], at a fraction of the cost.
func (r *Ring) RoughlyNow() time.Duration { return r.clock.roughly() }

// Entries returns a copy of the calls, the oldest first.
func (r *Ring) Entries() []Entry {
	if r.slots == nil {
		return nil
	}
	var entries []Entry
	for _, e := range r.overdue {
		entries = append(entries, *e)
	}
	for _, e := range r.slots {
		if e.Sequence != 0 {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return r.compare(&a, &b) })
	return entries
}

// Unfinished returns the calls that have not ended, the oldest first. They are the ring's own entries.
func (r *Ring) Unfinished() []*Entry {
	if r.slots == nil {
		return nil
	}
	entries := slices.Collect(maps.Values(r.overdue))
	for i := range r.slots {
		if e := &r.slots[i]; !e.Finished {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, r.compare)
	return entries
}

func (r *Ring) compare(a, b *Entry) int { return cmp.Compare(r.last-b.Sequence, r.last-a.Sequence) }
