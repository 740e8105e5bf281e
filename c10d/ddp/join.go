package ddp

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
)

// A nextOp is what a rank is about to do. With uneven inputs the ranks exchange theirs before
// every collective call, so that those which have joined can take part.
type nextOp uint8

const (
	joined nextOp = iota
	stepping
	syncingBuffers
	voting
)

func (i nextOp) String() string { return [...]string{"Join", "Sync", "SyncBuffers", "Any"}[i] }

// A joinState is what the ranks that have not joined do next.
type joinState struct {
	nextOp     nextOp
	divisor    int
	source     int // the rank whose state counts
	someJoined bool
}

// announce tells the other ranks of this one's next operation, if they need telling.
func (d *DDP) announce(ctx context.Context, mine nextOp) (joinState, error) {
	t := joinState{divisor: d.group.Size()}
	if !d.cfg.Uneven {
		return t, nil
	}
	nextOps, err := agree.Ints(ctx, d.group, int(mine), nil)
	if err != nil {
		return t, err
	}
	active := 0
	for rank, number := range nextOps {
		theirs := nextOp(number)
		if theirs == joined {
			continue
		}
		if active > 0 && theirs != t.nextOp {
			return t, fmt.Errorf("%w: rank %d is in %v, and rank %d in %v", c10d.ErrMismatch, t.source, t.nextOp, rank, theirs)
		}
		t.nextOp, t.source = theirs, rank
		active++
	}
	if t.someJoined = active < d.group.Size(); d.cfg.DivideByActive {
		t.divisor = active
	}
	return t, nil
}

// Join says that this rank has run out of batches, and returns once all have. Until then it takes
// part in the others' steps with gradients of zero. It needs Config.Uneven.
//
// All ranks then get the parameters and buffers of the highest rank among those that finished last,
// and can train on. Their gradients are as they were. An optimiser with state needs that sent too, or Sync
// reports that the replicas have drifted apart: list its tensors as buffers of the module, and set LocalBuffers.
func (d *DDP) Join(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkIdle("Join"); err != nil {
		return err
	}
	if !d.cfg.Uneven {
		return invalid("Join needs Config.Uneven")
	}
	return d.abort("joining", d.join(ctx))
}

func (d *DDP) join(ctx context.Context) error {
	d.resetStep()
	for {
		t, err := d.announce(ctx, joined)
		if err != nil {
			return err
		}
		switch t.nextOp {
		case joined:
			d.buffersDue = true
			return d.group.BroadcastCoalesced(ctx, tensorutil.Distinct(d.module.Values()), d.latest, broadcastBufferBytes)
		case stepping:
			err = d.shadowStep(ctx, t)
		case syncingBuffers:
			err = d.broadcastBuffers(ctx, t.source)
		case voting:
			_, err = agree.Any(ctx, d.group, false)
		}
		if err != nil {
			return err
		}
	}
}

// shadowStep makes the collective calls of a step with zeros, and leaves the gradients as they were.
func (d *DDP) shadowStep(ctx context.Context, t joinState) error {
	if err := forEach(d.order, (*slot).save); err != nil {
		return err
	}
	if err := forEach(d.order, (*slot).zero); err != nil {
		return err
	}
	if err := d.reduceRest(ctx, &stepState{join: t}); err != nil {
		return err
	}
	return forEach(d.order, (*slot).restore)
}

// Any reports whether any rank passes true, as for a decision to stop or to skip a step. It is
// collective, but unlike the group's calls it also works while other ranks wait in Join.
func (d *DDP) Any(ctx context.Context, mine bool) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkIdle("Any"); err != nil {
		return false, err
	}
	_, err := d.announce(ctx, voting)
	if err != nil {
		return false, d.abort("voting", err)
	}
	result, err := agree.Any(ctx, d.group, mine)
	return result, d.abort("voting", err)
}
