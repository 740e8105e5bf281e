package ddp

import (
	"context"
	"slices"
	"time"

	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/raw"
)

// A step is what has happened since the last Sync.
type step struct {
	marked  []bool  // by parameter
	arrived []*slot // in the order in which they became ready
	started int     // how many buckets the worker has been given
	worker  *worker // nil until the first has

	sampleEvents raw.Events
}

// Stats is the cost of one step on this rank.
type Stats struct {
	Buckets int
	// Bytes counts the gradients that went into collectives, after any compression.
	Bytes int
	// Communication is the time taken by the buckets, with that spent waiting for later ranks.
	Communication time.Duration
	// Exposed is the time spent in Sync, which the backward pass did not hide.
	Exposed time.Duration
}

// Stats describes the last step that succeeded.
func (d *DDP) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

// Ready says that the gradient of Params[param] is final, so that its bucket can be averaged while
// the backward pass goes on. A bucket starts once it is full and all earlier ones have started. A
// shared gradient is ready once all its parameters are. Ready waits for no other rank.
//
// Until Sync returns, the caller must leave that gradient alone, and make no other collective call
// on the group. Sync reports any failure of the buckets.
func (d *DDP) Ready(param int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.slotOf(param)
	if err != nil {
		return err
	}
	s.usedHere = true
	switch {
	case d.accumulating > 0:
		return nil
	case d.step.marked[param]:
		return invalid("%s was marked as ready twice: call Sync after each backward pass, "+
			"or run the earlier ones inside NoSync", d.module.Label(param))
	}
	d.step.marked[param] = true
	if s.awaited--; s.awaited > 0 {
		return nil
	}
	d.step.arrived = append(d.step.arrived, s)
	s.bucket.awaited--
	for ; d.step.started < len(d.buckets) && d.buckets[d.step.started].awaited == 0; d.step.started++ {
		if d.step.worker == nil {
			d.recordSampleEvents()
			d.step.worker = startWorker(d)
		}
		b := d.buckets[d.step.started]
		b.recordEvents()
		d.step.worker.buckets <- b
	}
	return nil
}

// NoSync calls backward, during which Ready starts nothing and only notes what is used. The
// gradients add up on this rank, and the next Sync averages the totals.
func (d *DDP) NoSync(backward func() error) error {
	d.mu.Lock()
	if err := d.checkIdle("NoSync"); err != nil {
		d.mu.Unlock()
		return err
	}
	d.accumulating++
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.accumulating--
	}()
	return backward()
}

// Sync returns once every Grad holds the average over the ranks, with the same bits on each. It
// starts whatever Ready has not.
//
// If the averaging fails, or the replicas have drifted apart, the gradients hold unspecified values and
// the groups are broken. Either way, nothing touches the gradients once Sync has returned.
func (d *DDP) Sync(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return errClosed
	case ctx == nil:
		return invalid("the context is nil")
	case d.accumulating > 0:
		return invalid("Sync was called inside NoSync")
	}
	start := time.Now()
	defer d.resetStep()
	p, err := d.finishStep(ctx)
	if err != nil {
		return d.abort("averaging gradients", err)
	}
	d.stats = p.stats
	d.stats.Exposed = time.Since(start)
	return nil
}

func (d *DDP) finishStep(ctx context.Context) (p stepState, err error) {
	if w := d.step.worker; w != nil {
		p, err = w.finish(ctx)
	} else {
		p.join, err = d.announce(ctx, stepping)
	}
	if err != nil {
		return p, err
	}
	if err := d.saveSkipped(); err != nil {
		return p, err
	}
	err = d.reduceRest(ctx, &p)
	return p, err
}

// saveSkipped keeps the gradients that may turn out to be unused. Peers may have started their
// buckets already, so only afterwards can the ranks tell who used what.
func (d *DDP) saveSkipped() error {
	return forEach(d.order, func(s *slot) error {
		if !d.cfg.FindUnused || s.usedHere {
			return nil
		}
		return s.save()
	})
}

// reduceRest does the part of a step that the worker was not given.
func (d *DDP) reduceRest(ctx context.Context, p *stepState) error {
	for _, b := range d.buckets[d.step.started:] {
		b.recordEvents()
		if err := d.reduce(ctx, b, p.join.divisor, &p.stats); err != nil {
			return err
		}
	}
	if d.cfg.FindUnused {
		if err := d.restoreUnused(ctx); err != nil {
			return err
		}
	}
	if err := d.compareSamples(ctx, p.join); err != nil {
		return err
	}
	d.buffersDue, d.latest = true, p.join.source
	return d.rebuild(ctx, p.join.source)
}

// restoreUnused puts back the gradients that no rank used.
func (d *DDP) restoreUnused(ctx context.Context) error {
	used := make([]bool, len(d.order))
	for i, s := range d.order {
		used[i] = s.usedHere
	}
	if err := agree.AnyEach(ctx, d.group, used); err != nil {
		return err
	}
	for i, s := range d.order {
		if s.unused = !used[i]; s.unused {
			if err := s.restore(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Used reports whether the last Sync averaged the gradient of Params[param], which is the same on
// every rank. With Config.FindUnused, a gradient that no rank used is left as it was, and the
// optimiser should skip its parameter.
func (d *DDP) Used(param int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.slotOf(param)
	return err == nil && !s.unused
}

func (d *DDP) resetStep() {
	d.step.sampleEvents.Destroy()
	d.step = step{marked: make([]bool, len(d.slots)), arrived: d.step.arrived[:0]}
	for _, b := range d.buckets {
		b.awaited = len(b.slots)
		b.events.Destroy()
		for _, s := range b.slots {
			s.awaited, s.usedHere = len(s.params), false
		}
	}
}

// checkIdle refuses a call that belongs between steps.
func (d *DDP) checkIdle(call string) error {
	switch {
	case d.closed:
		return errClosed
	case slices.Contains(d.step.marked, true):
		return invalid("%s was called between Ready and Sync", call)
	}
	return nil
}
