package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// kind is how a round ended.
type kind int

const (
	formed kind = iota + 1
	deadline
	canceled
	mismatch
	lost
	invalid
	unavailable
	failed
)

var kindErrors = []error{
	deadline: context.DeadlineExceeded, canceled: context.Canceled, mismatch: fault.ErrMismatch, lost: fault.ErrPeerLost,
	invalid: fault.ErrInvalid, unavailable: fault.ErrUnavailable, failed: fault.ErrAborted,
}

// outcome is the record of how a round ended.
type outcome struct {
	Kind    kind
	Origin  int // the rank that proposed it
	Peer    int // the rank that its error named, if any
	Message string

	// These tell a rank what to make of the outcome if a launcher restarts ranks.
	Size     int  // of the origin's group
	Final    bool // no restart follows
	Replaced bool // the members go on to the next round

	late lateRanks // after a deadline or a cancellation; see findLate
}

func (r *Round) outcomeOf(err error) outcome {
	o := outcome{Kind: failed, Origin: r.cfg.Rank, Size: r.cfg.Size, Message: fmt.Sprintf("%.1000v", err)}
	o.Peer, _ = fault.Blamed(err)
	if i := slices.IndexFunc(kindErrors, func(kind error) bool { return errors.Is(err, kind) }); i >= 0 {
		o.Kind = kind(i)
	} else if errors.Is(err, syscall.EMFILE) {
		o.Kind = unavailable
	}
	o.Final = r.isFinal(o.Kind)
	return o
}

// propose returns the outcome that won.
func (r *Round) propose(ctx context.Context, o outcome) (outcome, error) {
	o, err := rendezvous.Claim(ctx, r.keys, outcomeKey, o)
	if err == nil {
		// PyTorch's older server wakes nobody for a CompareAndSet. The outcome stands even if this fails.
		_ = r.keys.Set(ctx, outcomeKey, rendezvous.Encode(o))
	}
	return o, err
}

// awaitOutcome reads the outcome, and calls fail if that is a failure. If waits ends
// first, it proposes the cause of that. This is the one place where a rank reports
// a failure. It runs beside the rank's steps, so it works while they are stuck.
func (r *Round) awaitOutcome(caller, waits, requests context.Context, fail func(error), read func() ([]byte, error)) (outcome, error) {
	o, err := rendezvous.Decode[outcome](read())
	if err != nil {
		fail(err)
		cause := cmp.Or(caller.Err(), context.Cause(waits))
		if o, err = r.propose(requests, r.outcomeOf(cause)); err != nil {
			if caller.Err() != nil {
				cause = fmt.Errorf("%w, and the store did not say who is late (%s)", cause, err.Error())
			}
			return o, cause
		}
	}
	if o.Kind != formed {
		fail(fault.ErrAborted)
		o.late = r.findLate(requests, o)
	}
	return o, nil
}

// lastWill is the outcome that the store's server proposes if this rank dies.
func (r *Round) lastWill() []byte {
	if !r.cfg.LastWill {
		return nil
	}
	host, _ := os.Hostname() // it only adorns an error
	o := r.outcomeOf(errLost(r.cfg.Rank))
	o.Message += fmt.Sprintf(", or its host %q vanished", host)
	return rendezvous.Encode(o)
}

func errLost(rank int) error {
	return fault.Blame(rank, fmt.Errorf("%w: rank %d died or left while the group was being formed", fault.ErrPeerLost, rank))
}

// pollForLoss returns an error that names a lost member, or nil once ctx has ended.
func pollForLoss(ctx context.Context, findLost func() int) error {
	for timeouts.Sleep(ctx, timeouts.Poll) == nil {
		if rank := findLost(); rank != fault.NoRank {
			return errLost(rank)
		}
	}
	return nil
}
