package c10d

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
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
	// HostTimeout is how long another host may answer nothing before its ranks count
	// as lost. Its kernel answers, so a rank that is busy or stopped is not affected.
	// The default is C10D_HOST_TIMEOUT, or else 20 seconds. The least is 1 second.
	HostTimeout time.Duration
	// SkipCallCheck saves the small round in which nccl compares the ranks' calls, as
	// fabric, gloo and mpi do for long ones. A disagreement is then undefined, and
	// on mpi no deadline ends a collective.
	SkipCallCheck bool
	// Logger hears of joining, failures and flight records. If it is nil, nothing is logged.
	Logger *slog.Logger
	// TraceDir is where a rank writes its last calls when a group fails, or on
	// [Group.DumpTrace]. The default is C10D_TRACE_DIR, or else nowhere.
	TraceDir string
	// PyTorch makes this rank join the default Gloo group of Python ranks, whose
	// version it gives: "1.13" or "2.14". The default is C10D_PYTORCH. Such a group
	// offers fewer calls and cannot compare them: see docs/reference/pytorch.md.
	PyTorch string
	// Store is where the ranks find each other, in place of InitMethod. It stays the caller's to close.
	Store store.Store
	// NewBackend makes the backend of the group and of each subgroup, in place of Backend.
	NewBackend func(context.Context, Membership) (Backend, error)
}

const (
	worldName     = "world"
	customBackend = "custom"
)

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
		Rank: cfg.Rank, Size: cfg.Size, Timeout: cfg.Timeout, HostTimeout: cfg.HostTimeout,
	})
	switch {
	case err != nil:
		return plan, invalid("%w", err)
	case plan.PyTorch != 0:
		err = checkPyTorch(cfg, plan)
	case cfg.NewBackend != nil && cfg.Backend != "":
		return plan, invalid("Config sets both Backend and NewBackend")
	case cfg.NewBackend != nil:
		plan.Backend = customBackend
	case strings.TrimSpace(cfg.Backend) != "":
		err = checkBackend(plan.Backend, plan.Size, "Config.Backend")
	default:
		err = checkBackend(plan.Backend, plan.Size, "C10D_BACKEND")
	}
	if err != nil {
		return plan, err
	}
	return plan, checkStore(plan)
}

func join(ctx context.Context, cfg Config, plan rendezvous.Plan, t *tracer) (*Group, error) {
	ctx, cancel := context.WithTimeout(ctx, plan.Timeout)
	defer cancel()
	w := newWorld(plan, t)
	conn, err := connect(ctx, plan)
	if err != nil {
		return nil, w.storeError(err, 0)
	}
	w.conn, w.library.address, w.library.skipCallCheck = conn, conn.LocalAddr, cfg.SkipCallCheck
	w.library.hostTimeout = plan.HostTimeout

	group := membership.Config{
		Store: conn.Store, Name: worldName, Rank: plan.Rank, Settings: "backend " + plan.Backend,
		Restarts: plan.Restarts, LastWill: true,
	}
	if cfg.SkipCallCheck {
		group.Settings += " with SkipCallCheck"
	}
	if cfg.NewBackend != nil {
		w.newBackend = func(ctx context.Context, m Membership) (adapter, error) { return joinCustom(ctx, m, cfg.NewBackend) }
	} else if plan.PyTorch != 0 {
		w.library.backend, w.newBackend, group.Store = pytorchBackend(plan.PyTorch), w.joinPyTorch, nil
	}
	g, err := w.form(ctx, worldName, firstRanks(plan.Size), group)
	if err != nil {
		_ = w.close(false) // the first error says more
		return nil, conn.Explain(w.storeError(err, 0))
	}
	t.attempt = g.round.ID
	if _, elastic := cfg.Store.(rendezvous.Exclusive); !elastic { // its group shows once it is a generation
		w.inspector.show(plan.RestartableRun(), nil)
	}
	return g, nil
}

// connect goes on for a moment after ctx has ended, so that the rank can tell the others of that.
func connect(ctx context.Context, plan rendezvous.Plan) (*rendezvous.Conn, error) {
	if !plan.HasAddress() {
		return connectThroughMPI(ctx, plan)
	}
	ctx, cancel := timeouts.Extend(ctx, timeouts.RootCause)
	defer cancel()
	return plan.Connect(ctx)
}

func firstRanks(n int) []int {
	ranks := make([]int, n)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}
