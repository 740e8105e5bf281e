package c10d

import (
	"context"
	"errors"
	"strings"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

func fromLibrary(err error) error {
	if e, ok := errors.AsType[*bindings.Error](err); ok {
		return fault.Blame(e.Peer, fault.FromLibrary(err))
	}
	return err
}

// toLibrary words a failure for the peers. The library already knows of those that it met itself.
func toLibrary(cause error) (code bindings.Code, peer int, message string) {
	failure, ok := errors.AsType[*OpError](cause)
	if !ok {
		return bindings.Closed, noRank, "this rank closed the group"
	}
	ended, ok := failure.Err.(*interruption) //nolint:errorlint // a wrapped one is another group's
	switch {
	case failure.Op == doneOp: // the library has seen it, and knows which rank met it first
		return bindings.OK, failure.Peer, failure.Err.Error()
	case failure.Op != "Abort" && errors.Is(failure.Err, ErrPeerLost): // met while forming a subgroup
		return bindings.PeerLost, failure.Peer, strings.TrimPrefix(failure.Err.Error(), ErrPeerLost.Error()+": ")
	case !ok:
		return bindings.Aborted, noRank, failure.Err.Error()
	case errors.Is(ended, context.DeadlineExceeded):
		return bindings.Deadline, failure.Peer, ended.while
	}
	return bindings.Cancelled, failure.Peer, ended.while
}
