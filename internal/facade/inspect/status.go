package inspect

import (
	"os"
	"time"

	"github.com/goc10d/goc10d/internal/facade/flight"
)

// Status is what a rank says of itself, over all its groups. Ranks are those of the world.
type Status struct {
	Host       string `json:"host"`
	PID        int    `json:"pid"`
	Program    string `json:"program"`
	Generation *int   `json:"generation"` // nil outside an elastic job

	// Clock is the rank's own, so that neither a slow answer nor another host's clock bends a rate.
	Clock  time.Duration `json:"clock"`
	Totals Totals        `json:"totals"`
	Calls  []OpenCall    `json:"calls"`
	Load   flight.Load   `json:"load"`

	Error   string `json:"error"` // the first that broke a group which is still open
	Closing bool   `json:"closing"`
}

// Totals only grow, until the rank closes its world.
type Totals struct {
	Calls   int64         `json:"calls"`
	Bytes   int64         `json:"bytes"`
	Waiting time.Duration `json:"waiting"`
}

// Plus returns the sum.
func (t Totals) Plus(u Totals) Totals {
	return Totals{t.Calls + u.Calls, t.Bytes + u.Bytes, t.Waiting + u.Waiting}
}

// An OpenCall is a call that is running.
type OpenCall struct {
	Group   string  `json:"group"`
	Call    string  `json:"call"`
	Seconds float64 `json:"seconds"`
	// Awaited is nil if the call waits for nobody or for any source, or if the backend does not tell.
	Awaited *int `json:"awaited,omitempty"`
}

// A Sample has a reading for each rank.
type Sample []Reading

// A Reading has a Status, or else says why not.
type Reading struct {
	Status  *Status
	Absence State
	Err     error
	Host    string // empty if it is not known
	PID     int    // 0 if it is not known
}

// State is what a rank is doing, in a word.
type State string

// The states of a rank that answers, and then those of one that does not.
const (
	OwnCode State = "in own code"
	InCall  State = "in call"
	Failed  State = "failed"
	Closing State = "closing"

	Stopped     State = "stopped" // by a signal or a debugger, on this host
	Silent      State = "silent"
	Gone        State = "gone"
	Unreachable State = "unreachable"
)

func hostname() string {
	host, _ := os.Hostname() // a reading is of use without it
	return host
}
