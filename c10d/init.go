package c10d

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/goc10d/goc10d/c10d/internal/rendezvous"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
)

// Config says how a rank finds the others. What it leaves zero comes from the
// variables of torchrun, c10d run, Open MPI, MPICH, SLURM or a Kubernetes indexed job.
type Config struct {
	// Backend is "auto", "shm" or "threaded". The default is C10D_BACKEND, or else "auto".
	Backend string
	// InitMethod is "env://" (the default), "tcp://HOST:PORT" or "file:///PATH".
	InitMethod string
	// Rank counts only if Size is positive.
	Rank, Size int
	// Timeout bounds Init, and then each wait for a peer. The default is
	// C10D_TIMEOUT, or else 30 minutes.
	Timeout time.Duration
	// Store is where the ranks meet, in place of InitMethod. It stays the caller's to close.
	Store store.Store
	// NewBackend makes the backend of the group and of each subgroup, in place of Backend.
	NewBackend func(context.Context, Membership) (Backend, error)
}

const worldName = "world"

var backendNames = []string{"auto", "shm", "threaded"}

// Init joins the job and returns the group of all its ranks, once all have
// arrived. The context governs this call only.
func Init(ctx context.Context, cfg Config) (*Group, error) {
	plan, err := resolve(ctx, cfg)
	if err != nil {
		return nil, newOpError("Init", worldName, noRank, err)
	}
	g, err := join(ctx, cfg, plan)
	if err != nil {
		return nil, newOpError("Init", worldName, plan.Rank, err)
	}
	return g, nil
}

func resolve(ctx context.Context, cfg Config) (rendezvous.Plan, error) {
	if ctx == nil {
		return rendezvous.Plan{}, errNilContext
	}
	plan, err := rendezvous.Resolve(rendezvous.Request{
		Backend: cfg.Backend, InitMethod: cfg.InitMethod, Store: cfg.Store,
		Rank: cfg.Rank, Size: cfg.Size, Timeout: cfg.Timeout,
	})
	switch {
	case err != nil:
		return plan, invalid("%w", err)
	case cfg.NewBackend != nil && cfg.Backend != "":
		return plan, invalid("Config sets both Backend and NewBackend")
	case cfg.NewBackend != nil:
		plan.Backend = "custom"
	case !slices.Contains(backendNames, plan.Backend):
		source := "C10D_BACKEND"
		if strings.TrimSpace(cfg.Backend) != "" {
			source = "Config.Backend"
		}
		return plan, fmt.Errorf("%w: %s is %q, and the backends are %s",
			ErrUnavailable, source, plan.Backend, strings.Join(backendNames, ", "))
	}
	return plan, nil
}

func join(ctx context.Context, cfg Config, plan rendezvous.Plan) (*Group, error) {
	ctx, cancel := context.WithTimeout(ctx, plan.Timeout)
	defer cancel()
	session, err := plan.Connect(ctx)
	switch {
	case err != nil && !plan.HasAddress():
		return nil, invalid("%w", err)
	case err != nil:
		return nil, fromRendezvous(err)
	}

	j := &job{newBackend: cfg.NewBackend, timeout: plan.Timeout, session: session}
	if j.newBackend == nil {
		j.newBackend = func(ctx context.Context, m Membership) (Backend, error) {
			return newNative(ctx, plan.Backend, m)
		}
	}
	ranks := make([]int, plan.Size)
	for i := range ranks {
		ranks[i] = i
	}
	g, err := j.form(ctx, formation{
		store: session.Store, meeting: worldName, terms: "backend " + plan.Backend,
		name: worldName, rank: plan.Rank, worldRanks: ranks,
	})
	if err != nil {
		_ = j.closeSession() // the first error says more
		return nil, err
	}
	return g, nil
}

// fromRendezvous makes an error of the store or the meeting match its kind.
func fromRendezvous(err error) error {
	if missing, ok := errors.AsType[*rendezvous.MissingError](err); ok && len(missing.Ranks) > 0 {
		return blame(missing.Ranks[0], err)
	}
	switch {
	case errors.Is(err, rendezvous.ErrDisagree):
		return fault.Newf(ErrMismatch, "%w", err)
	case errors.Is(err, rendezvous.ErrStoreLost):
		return fmt.Errorf("%w: %w", ErrPeerLost, err)
	}
	return err
}
