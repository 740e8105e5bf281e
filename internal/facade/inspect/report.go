package inspect

import (
	"cmp"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/internal/facade/flight"
)

// A Report is what two samples say of a job. Its JSON is that of c10d top, on which scripts rely.
type Report struct {
	Job        string `json:"job"`
	Program    string `json:"program"`
	Generation *int   `json:"generation,omitempty"`
	Size       int    `json:"size"`
	Stragglers []int  `json:"stragglers"`
	Hang       *Hang  `json:"hang,omitempty"`
	Ranks      []Row  `json:"ranks"`

	// Slowness describes the stragglers.
	Slowness string `json:"-"`
}

// A Row describes a rank.
type Row struct {
	Rank  int    `json:"rank"`
	Host  string `json:"host,omitempty"`
	PID   int    `json:"pid,omitempty"`
	State State  `json:"state"`
	*Rates
	// Call is the one that has run longest. One whose peer is known comes before any other.
	Call     *OpenCall `json:"call,omitempty"`
	WaitsFor []int     `json:"waits_for"`
	Error    string    `json:"error,omitempty"`
}

// Rates are known only of a rank that has answered twice.
type Rates struct {
	Calls   float64 `json:"calls_per_second"`
	Bytes   float64 `json:"bytes_per_second"`
	Waiting float64 `json:"waiting_share"`
}

// Compare reports on the time between two samples of the job.
func (j Job) Compare(before, after Sample) Report {
	r := Report{Job: j.Attempt, Size: j.Size, Stragglers: []int{}}
	var loads []flight.Load
	for rank, reading := range after {
		r.Ranks = append(r.Ranks, newRow(rank, before[rank], reading))
		if s := reading.Status; s != nil {
			r.Program, r.Generation = cmp.Or(r.Program, s.Program), s.Generation
			loads = append(loads, s.Load)
		}
	}
	stragglers := flight.Stragglers(loads)
	for _, s := range stragglers {
		r.Stragglers = append(r.Stragglers, s.Rank)
	}
	r.Slowness, r.Hang = flight.DescribeStragglers(stragglers), findHang(before, after)
	return r
}

func newRow(rank int, before, after Reading) Row {
	row := Row{
		Rank: rank, Host: cmp.Or(after.Host, before.Host), PID: cmp.Or(after.PID, before.PID),
		State: after.Absence, WaitsFor: []int{},
	}
	s := after.Status
	if s == nil {
		if row.State == Unreachable {
			row.Error = after.Err.Error()
		}
		return row
	}
	row.State, row.Rates, row.Error = s.state(), ratesSince(before.Status, s), s.Error
	if len(s.Calls) > 0 {
		row.Call = new(slices.MaxFunc(s.Calls, byWait))
		row.WaitsFor = append(row.WaitsFor, s.awaited(0)...)
	}
	return row
}

func byWait(a, b OpenCall) int {
	switch {
	case (a.Awaited == nil) == (b.Awaited == nil):
		return cmp.Compare(a.Seconds, b.Seconds)
	case a.Awaited == nil:
		return -1
	}
	return 1
}

func (s *Status) state() State {
	switch {
	case s.Error != "":
		return Failed
	case s.Closing:
		return Closing
	case len(s.Calls) > 0:
		return InCall
	}
	return OwnCode
}

// awaited returns, in rising order, the ranks that calls wait for which have run for so many seconds.
func (s *Status) awaited(seconds float64) []int {
	ranks := map[int]bool{}
	for _, call := range s.Calls {
		if call.Awaited != nil && call.Seconds >= seconds {
			ranks[*call.Awaited] = true
		}
	}
	return slices.Sorted(maps.Keys(ranks))
}

func ratesSince(before, after *Status) *Rates {
	if before == nil || after.Closing || after.Clock <= before.Clock {
		return nil
	}
	seconds, from, to := (after.Clock - before.Clock).Seconds(), before.Totals, after.Totals
	return &Rates{
		Calls: float64(to.Calls-from.Calls) / seconds,
		Bytes: float64(to.Bytes-from.Bytes) / seconds,
		// A rank can wait in several calls at once.
		Waiting: min((to.Waiting-from.Waiting).Seconds()/seconds, 1),
	}
}
