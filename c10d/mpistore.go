package c10d

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/internal/membership"
	"github.com/goc10d/goc10d/internal/membership/msgstore"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// checkStore refuses a plan that has no address, unless the ranks can do without one.
func checkStore(plan rendezvous.Plan) error {
	switch {
	case plan.HasAddress():
		return nil
	case !plan.UnderMPI():
		return invalid("%w", plan.NoAddress())
	}
	if err := probe("mpi").Err; err != nil {
		return fmt.Errorf("MASTER_ADDR and MASTER_PORT are not set, and the ranks cannot find each other through MPI: %w", err)
	}
	return nil
}

// connectThroughMPI keeps the store on rank 0, and reaches it over a group that needs none.
func connectThroughMPI(ctx context.Context, plan rendezvous.Plan) (*rendezvous.Conn, error) {
	plan.Backend = "mpi"
	g, err := newWorld(plan, new(tracer)).form(ctx, "store", firstRanks(plan.Size), membership.Config{Rank: plan.Rank})
	if err != nil {
		return nil, err
	}
	s, drain := msgstore.Open(g)
	return &rendezvous.Conn{Store: s, Close: func(ctx context.Context) error {
		drain(ctx)
		g.closed.Store(true)
		g.endBackend(nil) // not Close, since it is for the job's own world to finalise MPI
		return nil        // a request that was left unanswered has failed on its own rank
	}}, nil
}
