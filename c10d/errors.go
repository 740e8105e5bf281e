package c10d

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/internal/fault"
)

// The kinds of error, to test for with [errors.Is]. A call that runs out of
// time matches [context.DeadlineExceeded], and a cancelled one [context.Canceled].
// A kind names the cause. To know whether a group is still usable, call [Group.Err].
var (
	// ErrInvalid reports a bad argument or setting. Nothing was sent, and the
	// group stays usable. A refused collective still counts as a call, so peers
	// that made theirs get ErrMismatch at this rank's next one.
	ErrInvalid = errInvalid()
	// ErrMismatch reports two ranks that made different calls.
	ErrMismatch = errMismatch()
	// ErrPeerLost reports a rank that died or closed the group while it was needed.
	ErrPeerLost = errPeerLost()
	// ErrAborted reports a group that an earlier failure, here or on another rank, has broken.
	ErrAborted = errAborted()
	// ErrClosed reports a group that this rank has closed.
	ErrClosed = errClosed()
	// ErrUnavailable reports a backend, device or resource that cannot be used here.
	ErrUnavailable = errUnavailable()
)

// As in package io/fs, these functions keep an internal package out of the documentation.
func errInvalid() error     { return fault.ErrInvalid }
func errMismatch() error    { return fault.ErrMismatch }
func errPeerLost() error    { return fault.ErrPeerLost }
func errAborted() error     { return fault.ErrAborted }
func errClosed() error      { return fault.ErrClosed }
func errUnavailable() error { return fault.ErrUnavailable }

const noRank = fault.NoRank

// OpError says which call failed, and where.
type OpError struct {
	Op, Group string
	// Rank is the caller's and Peer the one at fault, both within the group. Each is -1 if unknown.
	Rank, Peer int
	Err        error
}

func (e *OpError) Error() string {
	if e.Rank < 0 {
		return fmt.Sprintf("c10d: %s: %v", e.Op, e.Err)
	}
	return fmt.Sprintf("c10d: %s on rank %d of %q: %v", e.Op, e.Rank, e.Group, e.Err)
}

// Unwrap returns the cause.
func (e *OpError) Unwrap() error { return e.Err }

func newOpError(op, group string, rank int, err error) *OpError {
	peer, cause := blamed(err)
	return &OpError{op, group, rank, peer, cause}
}

// blamed is [fault.Blamed], also for the partial OpError with which a custom backend names a peer.
func blamed(err error) (peer int, cause error) {
	if partial, ok := err.(*OpError); ok && partial.Op == "" { //nolint:errorlint // a wrapped one is another call's
		return partial.Peer, partial.Err
	}
	return fault.Blamed(err)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrInvalid}, args...)...)
}

// interruption is the end of a call's context, noticed outside the backend.
type interruption struct {
	err   error
	while string
}

func interrupted(ctx context.Context, while string) error {
	return &interruption{withCause(ctx, ctx.Err()), while}
}

func (i *interruption) Error() string { return i.err.Error() + ": " + i.while }
func (i *interruption) Unwrap() error { return i.err }

// withCause adds the reason that ctx was given, if err stems from its end.
func withCause(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, cause) {
		return fmt.Errorf("%w (%w)", err, cause)
	}
	return err
}

// outerError credits an error to the call that the user made, whether an inner call or a peer had it.
func (g *Group) outerError(op string, err error) error {
	if _, isInner := errors.AsType[*OpError](err); isInner {
		return renamed(op, err)
	}
	return g.opError(op, err)
}

// renamed credits the error of an inner call to the one that the user made.
func renamed(op string, err error) error {
	inner, ok := errors.AsType[*OpError](err)
	if !ok {
		return err
	}
	outer := *inner
	outer.Op = op
	return &outer
}
