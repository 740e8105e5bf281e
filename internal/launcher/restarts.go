package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
)

// deservesRestart holds for a rank's failure, here or on another node, unless somebody has asked the job to stop.
func deservesRestart(ctx context.Context, err error) bool {
	_, here := errors.AsType[*supervise.RankError](err)
	_, elsewhere := errors.AsType[*nodeFailure](err)
	return (here || elsewhere) && ctx.Err() == nil
}

// runAttempts runs the job to its end. An attempt that another may follow has its
// own failure and done keys; the job's own failure key is final.
func (n node) runAttempts(ctx context.Context, place placement) error {
	for ; place.restarts < n.MaxRestarts; place.restarts++ {
		attempt := n
		attempt.store = store.Prefixed(n.store, "attempt/"+strconv.Itoa(place.restarts))
		own := attempt.runUntilAnyNodeFails(ctx, place)
		if own != nil && !deservesRestart(ctx, own) {
			return own
		}
		if err := attempt.awaitEnd(ctx, own); err != nil {
			return err
		}
		failure := attempt.firstFailure(ctx)
		if !deservesRestart(ctx, failure) {
			return cmp.Or(failure, own)
		}
		say("%v\nc10d: restart %d of %d", failure, place.restarts+1, n.MaxRestarts)
		if err := attempt.clearStore(ctx); err != nil {
			return causeOr(ctx, fmt.Errorf("%w; no restart: %w", failure, err))
		}
	}
	return n.runUntilAnyNodeFails(ctx, place)
}

// clearStore returns once the keys of the attempt's ranks are gone. PyTorch's would otherwise read them again.
func (n node) clearStore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, n.NodeTimeout)
	defer cancel()
	if n.server == nil {
		return n.store.Wait(ctx, clearedKey)
	}
	n.server.DeleteAllExcept(keyPrefix)
	return n.store.Set(ctx, clearedKey, nil)
}

// awaitEnd returns once no rank of the attempt runs on any node. A node whose
// ranks have succeeded waits as long as the others run, since they may yet fail.
func (n node) awaitEnd(ctx context.Context, own error) error {
	n.leave(ctx, own)
	waiting := ctx
	if own != nil {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, n.Grace+n.NodeTimeout)
		defer cancel()
	}
	switch err := n.store.Wait(waiting, n.keys(doneKey)...); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case own == nil:
		return fmt.Errorf("wait for the other nodes: %w", err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w; no restart, as nodes %v have not stopped their ranks", own, n.missing(ctx, doneKey))
	default:
		return fmt.Errorf("%w; no restart: %w", own, err)
	}
}
