package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// A call is one rank's part in a save or a load. The ranks agree on the end of a context as on any
// other failure, which keeps the group usable. So every exchange outlasts the context a little.
type call struct {
	ctx context.Context //nolint:containedctx // it lasts as long as the call
	g   *c10d.Group
	// patience is how long a rank whose context has ended waits for the others, beyond the usual moment.
	patience time.Duration
}

// collective checks the arguments that every call has, and says in any error what was being done.
func collective(ctx context.Context, g *c10d.Group, doing, path string, run func(call) error) error {
	err := fmt.Errorf("%w: the context or the group is nil", c10d.ErrInvalid)
	if ctx != nil && g != nil {
		ctx, end := groupext.Of(g).BeginCompound(ctx, "a checkpoint")
		defer end()
		err = run(call{ctx: ctx, g: g})
	}
	if err != nil {
		return fmt.Errorf("checkpoint: %s %s: %w", doing, path, err)
	}
	return nil
}

func (c call) isRoot() bool { return c.g.Rank() == 0 }

// agree is [agree.Error] with the call's patience.
func (c call) agree(mine error) error {
	ctx, cancel := timeouts.Extend(c.ctx, c.patience)
	defer cancel()
	return agree.Error(ctx, c.g, cmp.Or(mine, c.ctx.Err()))
}

// exchange communicates unless some rank has failed.
func (c call) exchange(mine error, communicate func(context.Context) error) error {
	if err := c.agree(mine); err != nil {
		return err
	}
	ctx, cancel := timeouts.Extend(c.ctx, c.patience+timeouts.RootCause)
	defer cancel()
	return communicate(ctx)
}

// allGather returns every rank's number.
func (c call) allGather(number int, mine error) (all []int, err error) {
	err = c.exchange(mine, func(ctx context.Context) (err error) {
		all, err = agree.Ints(ctx, c.g, number, nil)
		return err
	})
	return all, err
}

// any reports whether any rank votes true.
func (c call) any(vote bool, mine error) (result bool, err error) {
	err = c.exchange(mine, func(ctx context.Context) (err error) {
		result, err = agree.Any(ctx, c.g, vote)
		return err
	})
	return result, err
}

// gather returns every rank's value on rank 0, and nil on the others.
func gather[T any](c call, value T, mine error) (all []T, err error) {
	err = c.exchange(mine, func(ctx context.Context) (err error) {
		all, err = c10d.GatherValues(ctx, c.g, value, 0)
		return err
	})
	return all, err
}

// broadcast returns rank 0's value.
func broadcast[T any](c call, value T, mine error) (received T, err error) {
	err = c.exchange(mine, func(ctx context.Context) (err error) {
		received, err = c10d.BroadcastValue(ctx, c.g, value, 0)
		return err
	})
	return received, err
}

// commit ends a save whose draft all ranks have written, or are known to have failed to. Rank 0 calls finish,
// which is told whether to put the draft in place. So that an error means that the old checkpoint stays,
// the ranks first agree that no context has ended meanwhile, and heed none from then on.
func (c call) commit(failure error, finish func(keep bool) error) error {
	if failure == nil {
		failure = c.agree(nil)
	}
	var err error
	if c.isRoot() {
		err = finish(failure == nil)
	}
	if failure != nil {
		return failure
	}
	return agree.Error(context.WithoutCancel(c.ctx), c.g, err)
}
