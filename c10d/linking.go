package c10d

import (
	"cmp"
	"context"
	"errors"

	"github.com/goc10d/goc10d/internal/rendezvous"
)

// joinAfterMeeting is join among Go ranks. If one stalls, the others blame it,
// and not whichever of them gave up first.
func (l library) joinAfterMeeting(ctx context.Context, m Membership) (Backend, error) {
	exchange := rendezvous.NewExchange(m.Store, m.Rank, m.Size)
	m.Store = exchange
	backend, err := l.join(ctx, m)
	if err == nil {
		return backend, nil
	}
	_, spottedLoss := errors.AsType[*rendezvous.LostError](context.Cause(ctx))
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		if failure, ok := errors.AsType[*OpError](err); ok && failure.Peer != noRank {
			exchange.GiveUpOn(ctx, failure.Peer, failure.Err.Error())
			return nil, err
		}
		return nil, cmp.Or(exchange.GiveUp(ctx), err)
	case spottedLoss || errors.Is(err, ErrPeerLost):
		return nil, cmp.Or(exchange.EarlierDeadline(ctx), err)
	}
	return nil, err
}
