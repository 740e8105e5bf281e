package c10d

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/rendezvous"
)

// Config says how a rank finds the others. What it leaves zero comes from the
// variables of torchrun, c10d run, Open MPI, MPICH, SLURM or a Kubernetes indexed job.
type Config struct {
	// Backend is "auto" or one of [Backends]. The default is C10D_BACKEND, or else "auto".
	Backend string
	// InitMethod is "env://" (the default), "tcp://HOST:PORT" or "file:///PATH".
	InitMethod string
	// Rank counts only if Size is positive.
	Rank, Size int
	// Timeout bounds Init, and then each wait for a peer. The default is
	// C10D_TIMEOUT, or else 30 minutes.
	Timeout time.Duration
	// SkipCallCheck saves the small round in which gloo, mpi and nccl compare the
	// ranks' calls. A disagreement is then undefined, and on mpi no deadline ends a collective.
	SkipCallCheck bool
	// Logger hears of joining, failures and flight records. If it is nil, nothing is logged.
	Logger *slog.Logger
	// TraceDir is where a rank writes its last calls when a group fails, or on
	// [Group.DumpTrace]. The default is C10D_TRACE_DIR, or else nowhere.
	TraceDir string
	// PyTorch makes this rank join the default Gloo group of Python ranks, whose
	// version it gives: "1.13" or "2.14". The default is C10D_PYTORCH. Such a group
	// offers fewer calls and cannot compare them: see docs/mixed-groups.md.
	PyTorch string
	// Store is where the ranks meet, in place of InitMethod. It stays the caller's to close.
	Store store.Store
	// NewBackend makes the backend of the group and of each subgroup, in place of Backend.
	NewBackend func(context.Context, Membership) (Backend, error)
}

const worldName = "world"

// Init joins the job and returns the group of all its ranks, once all have
// arrived. The context governs this call only.
func Init(ctx context.Context, cfg Config) (*Group, error) {
	if ctx == nil {
		return nil, newOpError("Init", worldName, noRank, errNilContext)
	}
	plan, err := resolve(cfg)
	if err != nil {
		return nil, newOpError("Init", worldName, noRank, err)
	}
	t := newTracer(cfg)
	t.log(slog.LevelInfo, "joining the job", worldName, plan.Rank, "plan", plan.String())
	g, err := join(ctx, cfg, plan, t)
	if err != nil {
		t.log(slog.LevelError, "cannot join the job", worldName, plan.Rank, "error", err)
		return nil, newOpError("Init", worldName, plan.Rank, err)
	}
	return g, nil
}

// Explain says in a line what [Init] would make of cfg and the environment, or
// why it would refuse them. It does not use the network. The wording may change.
func (cfg Config) Explain() (string, error) {
	plan, err := resolve(cfg)
	if err != nil {
		return "", err
	}
	return plan.String(), nil
}

func resolve(cfg Config) (rendezvous.Plan, error) {
	plan, err := rendezvous.Resolve(rendezvous.Request{
		Backend: cfg.Backend, InitMethod: cfg.InitMethod, Store: cfg.Store, PyTorch: cfg.PyTorch,
		Rank: cfg.Rank, Size: cfg.Size, Timeout: cfg.Timeout,
	})
	switch {
	case err != nil:
		return plan, invalid("%w", err)
	case plan.PyTorch != 0:
		err = checkPyTorch(cfg, plan)
	case cfg.NewBackend != nil && cfg.Backend != "":
		return plan, invalid("Config sets both Backend and NewBackend")
	case cfg.NewBackend != nil:
		plan.Backend = "custom"
	case strings.TrimSpace(cfg.Backend) != "":
		err = checkBackend(plan.Backend, "Config.Backend")
	default:
		err = checkBackend(plan.Backend, "C10D_BACKEND")
	}
	if err != nil {
		return plan, err
	}
	return plan, checkMeetingPlace(plan)
}

func join(ctx context.Context, cfg Config, plan rendezvous.Plan, t *tracer) (*Group, error) {
	ctx, cancel := context.WithTimeout(ctx, plan.Timeout)
	defer cancel()
	s, err := connect(ctx, plan)
	if err != nil {
		return nil, err
	}
	w := &world{newBackend: cfg.NewBackend, timeout: plan.Timeout, session: s, tracer: t}
	var g *Group
	if plan.PyTorch != 0 {
		g, err = w.joinPyTorch(ctx, plan)
	} else {
		g, err = w.formWorld(ctx, cfg, plan)
	}
	if err != nil {
		_ = w.end(false) // the first error says more
		if s.lostRankZero(err) {
			err = blameServer(0, err)
		}
		return nil, err
	}
	return g, nil
}

func (w *world) formWorld(ctx context.Context, cfg Config, plan rendezvous.Plan) (*Group, error) {
	s := w.session
	if w.newBackend == nil {
		w.newBackend = library{plan.Backend, s.address, cfg.SkipCallCheck}.joinAfterMeeting
	}
	terms := "backend " + plan.Backend
	if cfg.SkipCallCheck {
		terms += " with SkipCallCheck"
	}
	return w.form(ctx, formation{
		meet: rendezvous.MeetAndLink, store: s.store, meeting: worldName, terms: terms,
		name: worldName, rank: plan.Rank, worldRanks: firstRanks(plan.Size),
	})
}

func firstRanks(n int) []int {
	ranks := make([]int, n)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}
