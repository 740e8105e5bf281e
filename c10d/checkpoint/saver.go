package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// saverPatience is long because a signal ends the contexts of ranks that are at different points
// of a step, and the Saver is then needed for the last save.
const saverPatience = 10 * time.Second

// A Saver saves sharded checkpoints in the background, so that training waits only while
// the state is copied and its replicas are compared. It keeps host memory for what its rank writes.
// Its methods are for one goroutine at a time.
type Saver struct {
	// The groups are its own, so that its calls keep out of training's order. There are
	// two, so that the ranks can agree to leave Save while the save before is being written.
	foreground, background *c10d.Group

	staging    tensorutil.Staging
	pending    atomic.Pointer[backgroundSave] // nil unless a save's outcome is yet to be returned
	removeHook func()
}

type backgroundSave struct {
	dir           string
	cancel        context.CancelFunc
	done          chan struct{}
	err           error       // set before done is closed
	isSeenByGroup atomic.Bool // a group's Close has returned the outcome
}

// NewSaver is a collective that makes a saver for the ranks of g. Closing g, or the group from
// [c10d.Init], first finishes a save that is under way, and returns a failure that the Saver has not.
func NewSaver(ctx context.Context, g *c10d.Group) (*Saver, error) {
	s := &Saver{}
	if err := collective(ctx, g, "making", "a Saver", func(c call) error {
		return c.exchange(nil, func(ctx context.Context) (err error) {
			if s.foreground, err = g.Split(ctx, 0, 0); err != nil {
				return err
			}
			if s.background, err = g.Split(ctx, 0, 0); err != nil {
				return errors.Join(err, s.foreground.Close())
			}
			return nil
		})
	}); err != nil {
		return nil, err
	}
	s.removeHook = groupext.Of(g).OnClose(s.finish)
	return s, nil
}

// Save is like [SaveSharded], but returns once state is copied, after which the caller may change it.
// Save first waits for the save before. If that has failed and [Saver.Wait] has not said so on
// every rank, it returns that error and starts nothing.
//
// The context does not govern the writing. If it ends on any rank, all return its error and the Saver
// stays usable, unless a rank is more than ten seconds behind.
func (s *Saver) Save(ctx context.Context, dir string, state map[string]Shard, metadata map[string]string) error {
	return collective(ctx, s.foreground, "saving", dir, func(c call) error {
		c.patience = saverPatience
		if err := s.awaitEarlier(c); err != nil {
			return fmt.Errorf("nothing was started: %w", err)
		}
		p, err := newPlan(c, state, metadata)
		if err != nil {
			return err
		}
		var copying sync.WaitGroup
		var copyErr error
		copying.Go(func() { copyErr = s.copy(p.tensors) })
		digests, err := digestsOf(ctx, p.compared)
		copying.Wait()
		if err := p.compareReplicas(c, digests, cmp.Or(copyErr, err)); err != nil {
			return err
		}
		s.start(ctx, dir, p.part, maps.Clone(metadata))
		return nil
	})
}

// awaitEarlier returns the outcome of the save before. The ranks vote while they
// wait, so that all leave as soon as the context of one ends. That save then goes on.
func (s *Saver) awaitEarlier(c call) error {
	earlier := s.pending.Load()
	for anyIsBusy := true; anyIsBusy; {
		isBusy := earlier != nil && !earlier.await(c.ctx, timeouts.Poll)
		var err error
		if anyIsBusy, err = c.any(isBusy, nil); err != nil {
			return err
		}
	}
	var failure error
	if s.pending.Store(nil); earlier != nil {
		failure = earlier.err
	}
	return c.agree(cmp.Or(failure, s.background.Err())) // only some ranks may have called Wait
}

// copy replaces each tensor with a copy in the staging memory.
func (s *Saver) copy(tensors map[string]tensor.Tensor) error {
	names := slices.Collect(maps.Keys(tensors))
	originals := make([]tensor.Tensor, len(names))
	for i, name := range names {
		originals[i] = tensors[name]
	}
	copies, err := s.staging.Alike(originals)
	for i := 0; i < len(copies) && err == nil; i++ {
		tensors[names[i]], err = copies[i], tensor.Copy(copies[i], originals[i])
	}
	return err
}

func (s *Saver) start(ctx context.Context, dir string, own part, metadata map[string]string) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	save := &backgroundSave{dir: dir, cancel: cancel, done: make(chan struct{})}
	s.pending.Store(save)
	go func() {
		defer close(save.done)
		defer cancel()
		save.err = collective(ctx, s.background, "saving", dir, func(c call) error { return own.write(c, dir, metadata) })
	}()
}

// await reports whether the save has ended, and waits for that until ctx ends or the limit has passed.
func (b *backgroundSave) await(ctx context.Context, limit time.Duration) bool {
	select {
	case <-b.done:
		return true
	case <-ctx.Done():
	case <-time.After(limit):
	}
	return false
}

// finish is the first step of a group's Close, which may run beside the Saver's methods. It leaves the
// outcome pending, so that a later Wait cannot take a failure for a success. A stuck disk does not hold it.
func (s *Saver) finish(ctx context.Context) error {
	save := s.pending.Load()
	if save == nil || save.isSeenByGroup.Load() {
		return nil
	}
	select {
	case <-save.done:
	case <-ctx.Done():
		save.cancel()
	}
	hasEnded := save.await(context.WithoutCancel(ctx), 2*timeouts.RootCause)
	switch {
	case save.isSeenByGroup.Swap(true), hasEnded && save.err == nil:
		return nil
	case !hasEnded || ctx.Err() != nil:
		return fmt.Errorf("checkpoint: saving %s: the save was unfinished when the group closed, and is cancelled: %w", save.dir, ctx.Err())
	}
	return save.err
}

// Wait returns the outcome of the last save once it is on disk, and nil from then on. It is
// not a collective. If ctx ends first, the save is cancelled on all ranks, unless it is all but done.
func (s *Saver) Wait(ctx context.Context) error {
	if ctx == nil {
		return fmt.Errorf("checkpoint: %w: the context is nil", c10d.ErrInvalid)
	}
	save := s.pending.Load()
	if save == nil {
		return nil
	}
	defer context.AfterFunc(ctx, save.cancel)()
	<-save.done
	if s.pending.Store(nil); save.err != nil && ctx.Err() != nil && !errors.Is(save.err, ctx.Err()) {
		return fmt.Errorf("%w: %w", save.err, ctx.Err())
	}
	return save.err
}

// Close waits for the last save and returns its outcome. It may be repeated.
func (s *Saver) Close() error {
	err := s.Wait(context.Background())
	s.staging = tensorutil.Staging{}
	s.removeHook()
	return errors.Join(err, s.background.Close(), s.foreground.Close())
}
