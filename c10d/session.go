package c10d

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/msgstore"
	"github.com/goc10d/goc10d/internal/rendezvous"
)

// session is a rank's access to the job's store.
type session struct {
	store   store.Store
	address string // of this end of the connection to it, if there is one
	// close gives the store up. A rank that serves it goes on doing so until the others have, or ctx ends.
	close      func(ctx context.Context) error
	throughMPI bool
	onRankZero bool // the store ends with that rank's process
}

func checkMeetingPlace(plan rendezvous.Plan) error {
	switch {
	case plan.HasAddress():
		return nil
	case !plan.UnderMPI():
		return invalid("%w", plan.NoAddress())
	}
	if err := probe("mpi").Err; err != nil {
		return fmt.Errorf("MASTER_ADDR and MASTER_PORT are not set, and the ranks cannot meet through MPI: %w", err)
	}
	return nil
}

func connect(ctx context.Context, plan rendezvous.Plan) (*session, error) {
	if !plan.HasAddress() {
		return connectThroughMPI(ctx, plan)
	}
	s, err := plan.Connect(ctx)
	if err != nil {
		return nil, fromRendezvous(err)
	}
	result := &session{store: s.Store, close: s.Close, onRankZero: plan.RankZeroServes()}
	if s.LocalAddr.IsValid() {
		result.address = s.LocalAddr.String()
	}
	return result, nil
}

// connectThroughMPI keeps the store on rank 0, and reaches it over a group that needs none.
func connectThroughMPI(ctx context.Context, plan rendezvous.Plan) (*session, error) {
	m := Membership{Group: "store", Rank: plan.Rank, Size: plan.Size, Timeout: plan.Timeout}
	backend, err := library{backend: "mpi"}.join(ctx, m)
	if err != nil {
		return nil, err
	}
	g := newGroup(m, firstRanks(plan.Size), backend, &world{tracer: new(tracer)})
	if plan.Rank != 0 {
		client := msgstore.NewClient(g)
		return &session{store: client, throughMPI: true, close: func(ctx context.Context) error {
			client.Close(ctx)
			return g.Close()
		}}, nil
	}
	s := &session{store: store.NewMemory(), throughMPI: true}
	served := make(chan struct{})
	go func() {
		defer close(served)
		if plan.Size > 1 {
			msgstore.Serve(g, s.store)
		}
	}()
	s.close = func(ctx context.Context) error {
		select {
		case <-served:
		case <-ctx.Done():
		}
		return g.Close()
	}
	return s, nil
}

// lostRankZero reports whether err is the end of a store that the world's rank 0 served.
func (s *session) lostRankZero(err error) bool {
	return s.onRankZero && errors.Is(err, rendezvous.ErrStoreLost)
}

// blameServer takes the number that the world's rank 0 has in the caller's group.
func blameServer(peer int, err error) error {
	return blame(peer, fmt.Errorf("%w; the job's rank 0 served it", err))
}

// fromRendezvous makes an error of the store or the meeting match its kind.
func fromRendezvous(err error) error {
	if missing, ok := errors.AsType[*rendezvous.MissingError](err); ok && len(missing.Ranks) > 0 {
		return blame(missing.Ranks[0], err)
	}
	if lost, ok := errors.AsType[*rendezvous.LostError](err); ok {
		return blame(lost.Rank, fmt.Errorf("%w: %w", ErrPeerLost, err))
	}
	switch {
	case errors.Is(err, store.ErrToken):
		return invalid("%w", err)
	case errors.Is(err, rendezvous.ErrDisagree):
		return fault.Newf(ErrMismatch, "%w", err)
	case errors.Is(err, rendezvous.ErrStoreLost):
		return fmt.Errorf("%w: %w", ErrPeerLost, err)
	}
	return err
}
