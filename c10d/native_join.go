package c10d

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/sysmon"
)

// library holds a world's settings for the C++ library.
type library struct {
	backend, address string
	skipCallCheck    bool
	hostTimeout      time.Duration
	usedMPI          atomic.Bool
}

func (l *library) join(ctx context.Context, m Membership) (adapter, error) {
	group, err := bindings.NewGroup(ctx, bindings.Config{
		Backend: l.backend, Rank: m.Rank, Size: m.Size, Timeout: m.Timeout, Store: m.Store,
		Address: l.address, SkipCallCheck: l.skipCallCheck, HostTimeout: l.hostTimeout,
	})
	if err != nil || group.Features().UsesMPI { // A backend that has failed may have started MPI first.
		l.usedMPI.Store(true)
	}
	if err != nil {
		return nil, fromLibrary(err)
	}
	n := &native{name: group.Backend(), group: group}
	if !group.Features().SharesMemory {
		n.callsGuard, n.transfersGuard = sysmon.NewGuard(), sysmon.NewGuard()
	}
	return n, nil
}
