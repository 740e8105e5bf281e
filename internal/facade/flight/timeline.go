package flight

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
)

// event is one of Chrome's Trace Event Format. Its times are in microseconds.
type event struct {
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	Phase    string         `json:"ph"`
	Time     float64        `json:"ts"`
	Duration *float64       `json:"dur,omitempty"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Args     map[string]any `json:"args,omitempty"`
}

const (
	completePhase = "X"
	instantPhase  = "i"
	metadataPhase = "M"
)

// gap parts the slices of a track, which must not overlap even after a reader has rounded their times.
const gap Time = 2

type timeline struct {
	zero   Time
	events []event
	pids   map[int]int // by world rank
	lastID int         // of a process or a track: Perfetto takes equal ones for a process and its main thread
}

type track struct {
	pid, tid int
	free     Time // from when
}

// WriteTimeline writes the calls as Chrome trace JSON, which Perfetto opens.
// Each rank is a process, with tracks for each of its groups.
func (a *Attempt) WriteTimeline(w io.Writer) error {
	t := timeline{zero: a.beginning(), pids: map[int]int{}}
	for _, g := range a.groups {
		lastArrival := map[uint32]Time{}
		for _, r := range g.rounds() {
			lastArrival[r[0].Sequence] = r.last().Start
		}
		for _, r := range g.records {
			t.addCollectives(r, lastArrival)
			t.addTransfers(r)
		}
	}
	return json.NewEncoder(w).Encode(struct {
		Events []event `json:"traceEvents"`
		Unit   string  `json:"displayTimeUnit"`
	}{t.events, "ns"})
}

func (a *Attempt) beginning() Time {
	first := Time(math.MaxInt64)
	for _, g := range a.groups {
		first = min(first, g.failedAt())
		for _, r := range g.records {
			for _, c := range slices.Concat(r.Collectives, r.Transfers) {
				first = min(first, c.Start)
			}
		}
	}
	return first
}

func (t *timeline) addCollectives(r *Record, lastArrival map[uint32]Time) {
	on := t.newTrack(r, r.Group)
	for i, c := range r.Collectives {
		end := cmp.Or(c.End, r.Written)
		if c.State == Done && c.End == 0 {
			// A small call ends about when its last rank arrives, and before this rank's next.
			end = min(lastArrival[c.Sequence], r.Written)
			if i+1 < len(r.Collectives) {
				end = min(end, r.Collectives[i+1].Start-gap)
			}
		}
		t.addCall(on, c, end)
	}
	if f := r.Failure; f != nil {
		t.add(on, event{Name: "group failed", Phase: instantPhase, Args: map[string]any{"op": f.Op, "error": f.Error}}, f.Time)
	}
}

// addTransfers uses as many tracks as there were sends and receives at a time.
func (t *timeline) addTransfers(r *Record) {
	var tracks []*track
	for _, c := range r.Transfers {
		i := slices.IndexFunc(tracks, func(on *track) bool { return on.free <= c.Start })
		if i < 0 {
			i, tracks = len(tracks), append(tracks, t.newTrack(r, r.Group+" transfers"))
		}
		t.addCall(tracks[i], c, cmp.Or(c.End, r.Written))
	}
}

func (t *timeline) addCall(on *track, c Call, end Time) {
	e := event{Name: c.String(), Category: string(c.State), Phase: instantPhase}
	e.Args = map[string]any{"sequence": c.Sequence, "state": c.State}
	if c.Error != "" {
		e.Args["error"] = c.Error
	}
	if c.State == Done && c.End == 0 {
		e.Args["end"] = "estimated"
	}
	start := c.Start
	if c.State != Refused && c.State != Queued {
		start = max(start, on.free) // a queued call runs once the one before it has ended
		end = max(end, start)
		e.Phase, e.Duration, on.free = completePhase, new(microseconds(end-start)), end+gap
	}
	t.add(on, e, start)
}

func (t *timeline) add(on *track, e event, at Time) {
	e.Process, e.Thread, e.Time = on.pid, on.tid, microseconds(at-t.zero)
	t.events = append(t.events, e)
}

func (t *timeline) newTrack(r *Record, name string) *track {
	pid, known := t.pids[r.worldRank()]
	if !known {
		t.lastID++
		pid, t.pids[r.worldRank()] = t.lastID, t.lastID
	}
	t.lastID++
	on := &track{pid: pid, tid: t.lastID}
	describe := func(what, key string, value any) {
		t.add(on, event{Name: what, Phase: metadataPhase, Args: map[string]any{key: value}}, t.zero)
	}
	if !known {
		describe("process_name", "name", fmt.Sprintf("rank %d (%s, pid %d)", r.worldRank(), r.Host, r.PID))
		describe("process_sort_index", "sort_index", r.worldRank())
	}
	describe("thread_name", "name", name)
	return on
}

func microseconds(t Time) float64 { return float64(t) / 1e3 }
