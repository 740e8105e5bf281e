package fsdp

import (
	"context"
	"sync/atomic"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/tensor"
)

// maxHistory bounds the calls that are remembered, for a model that only ever makes forward passes.
const maxHistory = 1 << 16

// A prefetcher keeps track of the buffers for whole values. All ranks make the same
// calls, so they also expect the same, and their gathers match.
type prefetcher struct {
	prefetches bool
	holders    []*lentUnit // the unit that last went into each buffer
	inUse      int         // the buffer that a pass has borrowed last

	coming   *lentUnit    // whose gathers have been started, and not yet unpacked
	pending  []*c10d.Work // for each of those
	outdated atomic.Bool  // on this rank, the shards may have been loaded since

	history, lastStep []call
}

// choosePrefetching is collective. Through shared memory, a gather is a copy by the same cores that
// compute, so making it early would cost a buffer and gain next to nothing.
func (s *sharder) choosePrefetching(ctx context.Context) (err error) {
	s.prefetches, err = agree.Any(ctx, s.group, !groupext.Of(s.group).Features().SharesMemory || s.cfg.Device != tensor.CPU)
	return s.abort("comparing the devices", err)
}

func (s *sharder) drain() { _ = c10d.WaitAll(s.pending...) }

// forget drops all whole values, since the shards have changed or are about to.
func (s *sharder) forget() {
	s.drain()
	s.coming, s.pending = nil, nil
	for _, u := range s.units {
		u.current = nil
	}
}

func (s *sharder) endStep() {
	s.forget()
	s.history, s.lastStep = s.lastStep[:0], s.history
}

// next records c, and guesses the unit of the call that follows it. Where none does, that is c's own.
func (p *prefetcher) next(c call, units int) int {
	at := len(p.history)
	if at < maxHistory {
		p.history = append(p.history, c)
	}
	switch repeats := at < len(p.lastStep) && p.lastStep[at] == c; {
	case repeats && at+1 < len(p.lastStep):
		return p.lastStep[at+1].unit
	case repeats:
		return c.unit
	case c.method == backward:
		return max(c.unit-1, 0)
	}
	return min(c.unit+1, units-1)
}

// fetch completes the values for c, and starts on those for the call that it expects next.
func (s *sharder) fetch(ctx context.Context, c call) error {
	if err := s.finishGathers(); err != nil {
		return err
	}
	u := s.units[c.unit]
	if u.current == nil {
		if err := s.makeRoom(u); err != nil {
			return err
		}
		if err := s.gather(ctx, &u.unit, u.gathers, u.current.fulls); err != nil {
			return err
		}
	}
	for i := range u.buffers {
		if u.current == &u.buffers[i] {
			s.inUse = i
		}
	}
	if !s.prefetches {
		return nil
	}
	// These outlast the call. The context of the next governs them, as its own collectives wait behind them.
	return s.startGathers(context.WithoutCancel(ctx), s.units[s.next(c, len(s.units))])
}

// makeRoom chooses where a unit's values go. Inside NoSync they displace no others.
func (s *sharder) makeRoom(u *lentUnit) error {
	if s.noSync != nil {
		if err := s.allocateViews(&u.kept, u, s.valueType); err != nil {
			return err
		}
		u.current = &u.kept
		return nil
	}
	i := (s.inUse + 1) % len(s.holders)
	if old := s.holders[i]; old != nil && old.current == &old.buffers[i] {
		old.current = nil
	}
	s.holders[i], u.current = u, &u.buffers[i]
	return nil
}

// startGathers does nothing for a unit whose values are still there.
func (s *sharder) startGathers(ctx context.Context, u *lentUnit) error {
	if u.current != nil {
		return nil
	}
	if err := s.makeRoom(u); err != nil {
		return err
	}
	s.coming = u
	for _, b := range u.gathers {
		work, err := s.startGather(ctx, &u.unit, b, u.current.fulls)
		if err != nil {
			return err
		}
		s.pending = append(s.pending, work)
	}
	return nil
}

func (s *sharder) finishGathers() error {
	err := c10d.WaitAll(s.pending...)
	for i := 0; i < len(s.pending) && err == nil; i++ {
		err = s.coming.gathers[i].unpack(s.coming.current.fulls)
	}
	s.coming, s.pending = nil, s.pending[:0]
	return err
}
