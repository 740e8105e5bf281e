package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/rendezvous"
)

// deservesRestart holds for a rank's failure, here or on another node, unless somebody has asked the job to stop.
func deservesRestart(ctx context.Context, err error) bool {
	_, here := errors.AsType[*supervise.RankError](err)
	_, elsewhere := errors.AsType[*nodeFailure](err)
	_, signalled := errors.AsType[*supervise.SignalError](err)
	return (here || elsewhere) && !signalled && ctx.Err() == nil
}

func announceRestart(spec Spec, place placement, cause error) {
	fmt.Fprintf(os.Stderr, "c10d: %v\nc10d: restart %d of %d\n", cause, place.restarts+1, spec.MaxRestarts)
}

func runAlone(ctx context.Context, spec Spec, place placement) error {
	for ; ; place.restarts++ {
		err := runRanks(ctx, spec, place)
		if place.restarts == spec.MaxRestarts || !deservesRestart(ctx, err) {
			return err
		}
		announceRestart(spec, place, err)
	}
}

// runAttempts runs the job to its end, and tells the other nodes how that went.
// An attempt that another may follow has its own failure and done keys; the
// job's own failure key is final.
func (n node) runAttempts(ctx context.Context, place placement) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	lastWill := nodeFailure{Node: n.NodeRank, Code: 1, Message: "its launcher died or was cut off"}
	awaitFailure := store.Watch(ctx, n.store, failureKey, rendezvous.Encode(lastWill))
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if failure, err := rendezvous.Decode[nodeFailure](awaitFailure()); err == nil {
			cancel(&failure)
		}
	})
	defer watcher.Wait()
	defer cancel(nil)
	defer func() { n.leave(context.WithoutCancel(ctx), err) }()

	for ; place.restarts < n.MaxRestarts; place.restarts++ {
		attempt := node{n.Spec, store.Prefixed(n.store, "attempt/"+strconv.Itoa(place.restarts))}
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
		announceRestart(n.Spec, place, failure)
	}
	return n.runUntilAnyNodeFails(ctx, place)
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
