//go:build backends

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
)

const maxTrialRanks = 4

type fault string

const (
	killFault     fault = "kill"
	stopFault     fault = "stop" // SIGSTOP, or a goroutine that stands still
	cancelFault   fault = "cancel"
	mismatchFault fault = "mismatch"
	limitFault    fault = "limit"  // the victim runs out of file descriptors
	cutFault      fault = "cut"    // the victim's host loses its link to the other ranks
	vanishFault   fault = "vanish" // it loses its link to the store too, and no deadline comes
)

// The steps before the random ones.
const (
	initializing = -2
	forming      = -1 // the trial's subgroup, if it has one
)

// trial is a job that takes random steps until a fault ends it. Each process
// derives it from the seed. Only the timing differs from one run to the next.
type trial struct {
	Seed     uint64
	Backend  string
	Library  libfabric // with which the ranks run in place of Gloo, if any
	Hosts    []int     // by rank
	Subgroup bool      // the steps run in a subgroup of all ranks
	Split    bool      // which Split makes, and not Subgroup
	Sends    bool      // some steps are sends
	Hasty    bool      // a rank closes its groups as soon as it has an error

	Fault  fault
	Victim int
	Step   int
	Delay  time.Duration // from the start of that step, or in Init from the victim's arrival
	Spare  int           // the descriptors that a limit leaves
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func drawTrial(seed uint64) trial {
	rng := rand.New(rand.NewPCG(seed, 0))
	tr := trial{
		Seed: seed, Backend: pick(rng, "threaded", "shm", "shm", "gloo", "gloo", "auto", "auto", "auto"),
		Hosts:    make([]int, 2+rng.IntN(maxTrialRanks-1)),
		Subgroup: rng.IntN(3) == 0, Sends: rng.IntN(2) == 0, Hasty: rng.IntN(2) == 0,
		Step: rng.IntN(4), Delay: time.Duration(rng.Int64N(int64(time.Microsecond) << rng.IntN(14))),
	}
	tr.Victim = rng.IntN(len(tr.Hosts))

	faults := []fault{stopFault, cancelFault, mismatchFault}
	if tr.Backend != "threaded" {
		faults = append(faults, killFault, killFault)
	}
	if tr.Backend == "gloo" || tr.Backend == "auto" {
		if tr.Library = pick(rng, libfabric{}, debianFabric, condaFabric); tr.Backend == "gloo" && tr.Library.name != "" {
			tr.Backend = "fabric"
		}
		place := pick[layout](rng, func(int) int { return 0 }, inPairs, alternating, firstAlone, allApart)
		for rank := range tr.Hosts {
			tr.Hosts[rank] = place(rank)
		}
		if place(1) > 0 || place(len(tr.Hosts)-1) > 0 {
			faults = append(faults, pick(rng, []fault{cutFault}, []fault{cutFault, vanishFault})...) // that one takes seconds
		}
	}
	tr.Fault = pick(rng, faults...)
	if rng.IntN(5) < 2 { // the fault comes while a group forms
		faults = []fault{stopFault, cancelFault}
		if tr.Backend != "threaded" {
			faults = append(faults, killFault, limitFault)
		}
		tr.Fault, tr.Step, tr.Spare = pick(rng, faults...), pick(rng, initializing, forming), rng.IntN(4<<rng.IntN(3))
		tr.Subgroup = tr.Subgroup || tr.Step == forming
		// It takes some milliseconds, and ten times as many on Gloo.
		tr.Delay = time.Duration(rng.Int64N(int64(time.Millisecond) << rng.IntN(7)))
	}
	tr.Split = rng.IntN(2) == 0
	return tr
}

// withdraws is false if a deadline ends the trial. All ranks have to name the victim then, and
// one whose receive is withdrawn no longer tells a slower one for whom it waited.
func (tr trial) withdraws() bool { return tr.Fault != stopFault && tr.Fault != cutFault }

// outcome is the error that ended a rank's steps.
type outcome struct {
	Kinds []string // the texts of the kinds that it matches
	Peer  int
	Text  string
}

func outcomeOf(err error) outcome {
	o := outcome{Peer: -1, Text: err.Error()}
	if failure, ok := errors.AsType[*c10d.OpError](err); ok {
		o.Peer, o.Text = failure.Peer, failure.Op+": "+failure.Err.Error() // without the caller's own rank
	}
	for _, kind := range []error{c10d.ErrPeerLost, c10d.ErrMismatch, c10d.ErrAborted, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, kind) {
			o.Kinds = append(o.Kinds, kind.Error())
		}
	}
	return o
}

var (
	rankList = regexp.MustCompile(`ranks? \d((, | and |-)\d)*`)
	rankRun  = regexp.MustCompile(`(\d-)?\d`)
)

// names looks for the rank in lists such as "ranks 0, 2-3".
func (o outcome) names(rank int) bool {
	for _, run := range rankRun.FindAllString(fmt.Sprint(rankList.FindAllString(o.Text, -1)), -1) {
		if int(run[0]-'0') <= rank && rank <= int(run[len(run)-1]-'0') {
			return true
		}
	}
	return o.Peer == rank
}

// checkOutcome checks the kind of a rank's error, and whom it blames.
func (tr trial) checkOutcome(t assert.TestingT, rank int, o outcome) {
	want, blamed := context.DeadlineExceeded, o.names(tr.Victim)
	isolated := func(rank int) bool { return tr.Hosts[rank] == tr.Hosts[tr.Victim] }
	switch tr.Fault {
	case killFault:
		want, blamed = c10d.ErrPeerLost, o.Peer == tr.Victim
	case mismatchFault:
		want = c10d.ErrMismatch
	case cancelFault:
		if want, blamed = c10d.ErrAborted, o.Peer == tr.Victim; rank == tr.Victim {
			want, blamed = context.Canceled, true
		}
	case limitFault: // a victim that had enough descriptors cancels afterwards
		if want, blamed = c10d.ErrAborted, o.Peer == tr.Victim; rank == tr.Victim {
			assert.Regexp(t, "(?i)too many open files|context canceled", o.Text)
			return
		}
	case stopFault:
		if rank == tr.Victim {
			return // it wakes up to whatever the others have left
		}
		if tr.Step >= 0 { // a group that does not form may list several ranks
			blamed = o.Peer == tr.Victim
		}
	case vanishFault: // to the ranks of that host, all others have vanished
		want, blamed = c10d.ErrPeerLost, o.Peer >= 0 && isolated(o.Peer) != isolated(rank)
		if blamed {
			assert.Regexp(t, fmt.Sprintf(`rank %d .* 192\.0\.2\.%d\b`, o.Peer, tr.Hosts[o.Peer]+1), o.Text)
		}
	case cutFault:
		blamed = false
		for peer := range tr.Hosts {
			blamed = blamed || isolated(peer) != isolated(rank) && o.names(peer)
		}
	}
	assert.Contains(t, o.Kinds, want.Error(), "rank %d: %s", rank, o.Text)
	assert.True(t, blamed, "rank %d blames the wrong rank, %d: %s", rank, o.Peer, o.Text)
}
