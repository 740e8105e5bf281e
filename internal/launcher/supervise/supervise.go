// Package supervise runs the rank processes of one node as a unit: it labels
// their output, forwards signals, stops them all when one fails, and sees to it
// that none outlives this process.
package supervise

import (
	"fmt"
	"io"
	"syscall"
	"time"
)

// Stderr returns a writer for the launcher's own lines, which stay apart from the ranks'.
func Stderr() io.Writer { return newStderr() }

// A Rank is one process to run.
type Rank struct {
	ID     string   // tells it from its replacements, in an elastic job
	Number int      // its rank in the whole job
	Env    []string // its whole environment; the last of two equal names wins
	Label  string   // starts each line of its output
	// Stdin gives it this process's standard input, and not an empty one.
	Stdin          bool
	Stdout, Stderr Stream
}

// A Stream says where one of a rank's outputs goes. By default that is this process's own, behind the label.
type Stream struct {
	Log    string // a file to create, which gets every byte as it is
	Hidden bool   // keeps it from this process's output
	Direct bool   // gives the rank this process's output, with no pipe between
}

// A Node is a program and the ranks that run it.
type Node struct {
	Path  string
	Args  []string // from Args[0] on
	Dir   string
	Ranks []Rank
	// Grace is the time from the signal that asks ranks to stop until SIGKILL.
	Grace time.Duration
	// GraceSetting names what a user sets to lengthen Grace.
	GraceSetting string
	// BlamesPeer reports whether a rank's last line says that another failed before it.
	BlamesPeer func(lastLine string) bool

	// Replace makes the job elastic: the other ranks go on when one fails. It is called, from
	// any goroutine, once that rank's descendants are killed, and returns the ranks to start in its place.
	Replace func(*RankError) ([]Rank, error)
	// Shrunk is told how many ranks are left whenever one has ended and is not replaced. It must not block.
	Shrunk func(ranks int)
	// Kill names ranks to kill.
	Kill <-chan Kill
}

// A Kill asks for a rank to be killed.
type Kill struct {
	ID string
	// IfStopped spares the rank unless a signal has stopped one of its processes. A debugger's stop does not count.
	IfStopped bool
}

// A RankError reports the rank whose failure ended the job.
type RankError struct {
	ID       string
	Rank     int
	Status   syscall.WaitStatus
	LastLine string // the line of its standard error that most likely says why
}

func (e *RankError) Error() string {
	text := fmt.Sprintf("rank %d failed with exit code %d", e.Rank, e.ExitCode())
	if e.Status.Signaled() {
		text = fmt.Sprintf("rank %d died of %s", e.Rank, describe(e.Status.Signal()))
	}
	if e.LastLine != "" {
		text += "; it last said: " + e.LastLine
	}
	return text
}

// ExitCode returns the rank's exit code as a shell would give it.
func (e *RankError) ExitCode() int {
	if e.Status.Signaled() {
		return signalExitBase + int(e.Status.Signal())
	}
	return e.Status.ExitStatus()
}

// rootCause picks among failures, given in the order in which they were seen.
// That order alone is not enough: a dying rank's sockets close before its parent
// hears of it, so a peer can notice, complain and exit ahead of it.
func rootCause(failures []*RankError, blamesPeer func(string) bool) *RankError {
	for _, failure := range failures {
		if !blamesPeer(failure.LastLine) {
			return failure
		}
	}
	return failures[0]
}
