package c10d

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// extensionHolder keeps the field that [Group] embeds unexported.
type extensionHolder = groupext.Holder

// extension implements [groupext.Group].
type extension struct{ g *Group }

func (e extension) Timeout() time.Duration { return e.g.world.plan.Timeout }

func (e extension) Generation() generation.Tag { return e.g.world.generation }

func (e extension) SetGeneration(tag generation.Tag) {
	e.g.world.generation = tag
	e.g.world.inspector.show(tag.Job, &tag.Number)
}

func (e extension) Features() bindings.Features { return e.g.traits.Features }

func (e extension) AloneBytes(onHost bool) int {
	if onHost {
		return e.g.traits.aloneOnHost
	}
	return e.g.traits.aloneOnDevices
}

func (e extension) BeginCompound(ctx context.Context, op string) (context.Context, func()) {
	ctx, whole := e.g.beginCompound(ctx, op)
	return ctx, whole.end
}

func (e extension) FirstFailure() error {
	if failure := e.g.world.failure.Load(); failure != nil {
		return failure
	}
	return nil
}

func (e extension) NeverWithdraw() { e.g.transfers.withdraws = false }

// A closeHook finishes work that a package above this one does in the background for a group.
type closeHook struct {
	owner  *Group
	finish func(context.Context) error
}

func (e extension) OnClose(finish func(context.Context) error) (remove func()) {
	w, hook := e.g.world, &closeHook{e.g, finish}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closeHooks = append(w.closeHooks, hook)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.closeHooks = slices.DeleteFunc(w.closeHooks, func(h *closeHook) bool { return h == hook })
	}
}

func (e extension) Finish() (err error) {
	hooks := e.g.world.closeHooksOf(e.g)
	if len(hooks) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), max(e.Timeout(), timeouts.Leave))
	defer cancel()
	for _, hook := range hooks {
		err = errors.Join(err, hook.run(ctx, e.g))
	}
	return err
}

// run gives the work only a moment more once a group is broken, since it may be waiting for a frozen peer.
func (h *closeHook) run(ctx context.Context, closing *Group) error {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		for ctx.Err() == nil && closing.failure.Load() == nil && h.owner.failure.Load() == nil {
			_ = timeouts.Sleep(ctx, timeouts.Poll)
		}
		_ = timeouts.Sleep(ctx, timeouts.Leave)
		cancel()
	})
	return h.finish(ctx)
}
