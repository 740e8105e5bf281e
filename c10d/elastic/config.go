package elastic

import (
	"cmp"
	"fmt"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	// defaultSilence outlasts a few of TCP's retransmissions, and an election in etcd.
	defaultSilence = 3 * time.Second
	minSilence     = 50 * time.Millisecond
)

// Config says how a job may change. Under c10d run and launch.Elastic, the zero value will do.
// Min, Max, Silence, and the group's backend, timeouts and SkipCallCheck are the same on all members.
type Config struct {
	// Min and Max bound the size of a generation. Processes beyond Max
	// wait as spares. The defaults are the launcher's, or else 1 and the limit, 256.
	Min, Max int
	// Silence is how long a process may be frozen, or cut off from the registry, before it is evicted. The default is 3 seconds.
	Silence time.Duration
	// Registry holds the membership. The default is the launcher's store.
	Registry Registry
	// Group configures each generation's group, but for InitMethod, Store, Rank and Size, which must be zero.
	// Its Timeout also bounds the wait for the next generation.
	Group c10d.Config
	// Leave is closed to make this member leave at the next [Generation.CheckMembers].
	// If it is nil, [Run] catches SIGTERM for that.
	Leave <-chan struct{}
}

// setup is a Config that has been checked, and completed from the environment.
type setup struct {
	Config
	settings generation.Settings
	launcher rendezvous.Elastic
}

func resolve(cfg Config) (s setup, _ error) {
	if g := cfg.Group; g.InitMethod != "" || g.Store != nil || g.Rank != 0 || g.Size != 0 {
		return s, invalid("Config.Group sets InitMethod, Store, Rank or Size, which differ in each generation")
	}
	launcher, err := rendezvous.ResolveElastic()
	if err != nil {
		return s, invalid("%w", err)
	}
	alone := cfg.Group
	alone.Store, alone.Size = rendezvous.Exclusive{Store: store.NewMemory()}, 1
	plan, err := rendezvous.Resolve(rendezvous.Request{Backend: alone.Backend, Timeout: alone.Timeout, HostTimeout: alone.HostTimeout, Store: alone.Store, Size: 1})
	if alone.PyTorch != "" || plan.PyTorch != 0 {
		return s, invalid("PyTorch's ranks cannot form another generation, so an elastic job has none")
	} else if plan.Backend == "mpi" {
		return s, errMPI
	} else if _, explained := alone.Explain(); cmp.Or(explained, err) != nil {
		return s, fmt.Errorf("elastic: %w", cmp.Or(explained, err))
	}

	cfg.Group.Timeout, cfg.Silence = plan.Timeout, cmp.Or(cfg.Silence, defaultSilence)
	cfg.Group.HostTimeout = plan.HostTimeout
	cfg.Max = cmp.Or(cfg.Max, launcher.Max, generation.MaxMembers)
	cfg.Min = cmp.Or(cfg.Min, min(launcher.Min, cfg.Max), 1)
	switch {
	case cfg.Min < 1 || cfg.Min > cfg.Max || cfg.Max > generation.MaxMembers:
		return s, invalid("Min is %d and Max is %d, but a job has 1 to %d members", cfg.Min, cfg.Max, generation.MaxMembers)
	case cfg.Silence < minSilence:
		return s, invalid("Silence is %v, and must be at least %v", cfg.Silence, minSilence)
	case cfg.Registry == nil && launcher.Store == "":
		return s, invalid("the members need a place to meet: start the program with c10d run --min-ranks or " +
			"launch.Elastic, or set Config.Registry")
	}
	return setup{cfg, generation.Settings{
		Min: cfg.Min, Max: cfg.Max, Backend: plan.Backend, SkipCallCheck: cfg.Group.SkipCallCheck,
		Silence: cfg.Silence, Timeout: plan.Timeout, HostTimeout: plan.HostTimeout,
	}, launcher}, nil
}

// patience is how long members wait for a newcomer. It exceeds Silence, so that one who is frozen is evicted first.
func (s setup) patience() time.Duration { return s.Silence + timeouts.Newcomer }

var errMPI = invalid("MPI ends the whole job when a rank dies: choose shm, fabric or gloo, and start it without mpirun")

func invalid(format string, args ...any) error {
	return fmt.Errorf("elastic: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}
