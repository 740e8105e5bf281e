package flight

import (
	"fmt"
	"strings"
	"time"
)

// A reader takes the files of its own version. Fields may be added within one.
const (
	formatName    = "goc10d-trace"
	formatVersion = 1
)

// Record is what one rank knows of one group.
type Record struct {
	Format  string `json:"format"`
	Version int    `json:"version"`

	Attempt    string `json:"attempt"`  // the ID of the job's world
	GroupID    string `json:"group_id"` // groups may share a name
	Group      string `json:"group"`
	Rank       int    `json:"rank"`
	WorldRanks []int  `json:"world_ranks"`
	Backend    string `json:"backend"`
	Host       string `json:"host"`
	PID        int    `json:"pid"`

	Written     Time     `json:"written"`
	Reason      Reason   `json:"reason"`
	Failure     *Failure `json:"failure,omitempty"`
	Collectives []Call   `json:"collectives"`
	Transfers   []Call   `json:"transfers"`
}

// Reason tells why a record was written.
type Reason string

// The reasons for a record.
const (
	OnFailure Reason = "failure" // of this group, or of another on the same rank
	OnRequest Reason = "request"
	OnClose   Reason = "close"
)

// Failure is the error that broke a group.
type Failure struct {
	Time  Time   `json:"time"`
	Op    string `json:"op"`
	Peer  int    `json:"peer"` // at fault, or -1
	Error string `json:"error"`
}

// State tells how far a call got.
type State string

// The states of a call.
const (
	Queued    State = "queued"
	Running   State = "running"
	Done      State = "done"
	Failed    State = "failed"
	Refused   State = "refused"
	Withdrawn State = "withdrawn"
)

// Call is a collective, a send or a receive.
type Call struct {
	Sequence uint32 `json:"sequence"`
	Kind     string `json:"kind"`
	Count    int    `json:"count"`
	DType    string `json:"dtype,omitempty"`
	Op       string `json:"op,omitempty"`
	Root     *int   `json:"root,omitempty"`
	Peer     *int   `json:"peer,omitempty"` // -1 for any
	Tag      int    `json:"tag,omitempty"`
	State    State  `json:"state"`
	Start    Time   `json:"start"`
	End      Time   `json:"end,omitempty"` // 0 if the call has not ended, or was too small to time
	Error    string `json:"error,omitempty"`

	// Waited is for how long, up to End, the call blocked the program. An Async call does so only once it is awaited.
	Waited time.Duration `json:"waited,omitempty"`
}

// String describes the call much as the library's errors do.
func (c Call) String() string {
	var args []string
	switch {
	case c.DType != "":
		args = append(args, fmt.Sprintf("%d x %s", c.Count, c.DType))
	case c.Count != 0:
		args = append(args, fmt.Sprintf("%d elements", c.Count))
	}
	if c.Op != "" {
		args = append(args, c.Op)
	}
	if c.Root != nil {
		args = append(args, fmt.Sprintf("root %d", *c.Root))
	}
	switch {
	case c.Peer == nil:
	case *c.Peer == -1:
		args = append(args, fmt.Sprintf("any peer, tag %d", c.Tag))
	default:
		args = append(args, fmt.Sprintf("peer %d, tag %d", *c.Peer, c.Tag))
	}
	if len(args) == 0 {
		return c.Kind
	}
	return c.Kind + "(" + strings.Join(args, ", ") + ")"
}

// Time counts nanoseconds since 1970.
type Time int64

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Calendar returns what turns a reading of [Now] into a Time, by the wall clock as it is now set.
func Calendar() func(time.Duration) Time {
	now := time.Now()
	zero := now.UnixNano() - int64(now.Sub(epoch))
	return func(reading time.Duration) Time { return Time(zero + int64(reading)) }
}
