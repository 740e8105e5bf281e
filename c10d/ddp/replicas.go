package ddp

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// CheckReplicas returns nil if params hold the same bits on every rank, or for a part on every rank
// with that part. Otherwise every rank gets [c10d.ErrMismatch] with the first parameter that
// differs, and the group stays usable.
//
// It is collective. Each rank reads its parameters once, and only their checksums travel.
func CheckReplicas(ctx context.Context, g *c10d.Group, params []Param) error {
	if g == nil {
		return errNilGroup
	}
	m := module.Of(params, []Buffer{})
	var lines []string
	for i, p := range params {
		lines = append(lines, fmt.Sprint(m.Label(i), " ", module.DescribeShape(p.Placement, p.Value.Shape())))
	}
	err := agree.Same(ctx, g, append(lines, "no more parameters"), cmp.Or(m.CheckValues(nil), m.CheckPlacements(module.CheckPlacement)))
	if err == nil {
		err = compareParams(ctx, g, m)
	}
	if err != nil {
		return fmt.Errorf("ddp: %w", err)
	}
	return nil
}

func compareParams(ctx context.Context, g *c10d.Group, m module.Module) error {
	holders, err := module.SplitHolders(ctx, g, m.Groups())
	if err != nil {
		return cmp.Or(err, holders.Close())
	}
	for _, h := range holders.Groups {
		var replicas []module.Replica
		for i, p := range m.Params {
			if holders.Of(p.Placement) == h {
				replicas = append(replicas, module.Replica{Label: m.Label(i), Value: p.Value})
			}
		}
		err = cmp.Or(err, module.CompareReplicas(ctx, h, replicas))
	}
	if len(holders.Groups) > 1 { // only the holders of one part may have seen the difference
		err = agree.Error(ctx, g, err)
	}
	return cmp.Or(err, holders.Close())
}

// takeSamples chooses what compareSamples reads.
func (d *DDP) takeSamples() {
	d.samples = make([][]module.Replica, len(d.holders.Groups))
	for _, s := range slices.Backward(d.order) {
		i, first := slices.Index(d.holders.Groups, s.group), s.params[0]
		d.samples[i] = append(d.samples[i], module.Replica{Label: d.module.Label(first), Value: module.Sample(d.module.Params[first].Value)})
	}
}

// recordSampleEvents keeps compareSamples from waiting for kernels that are launched after the first bucket has started.
// If it fails, the samples wait for their streams.
func (d *DDP) recordSampleEvents() {
	if d.onHost || !d.samplesDue && !module.IsSampled(d.steps+1) {
		return
	}
	d.step.sampleEvents, _ = raw.RecordEvents(func(yield func(raw.Tensor) bool) {
		for _, sample := range slices.Concat(d.samples...) {
			if !yield(raw.Tensor(sample.Value)) {
				return
			}
		}
	})
}

// compareSamples ends a step. It finds replicas that the updates, which DDP never sees, have drawn apart.
func (d *DDP) compareSamples(ctx context.Context, j joinState) error {
	d.steps++
	// A rank that has joined makes no updates, so the comparison waits until it trains again.
	if d.samplesDue = d.samplesDue || module.IsSampled(d.steps); d.cfg.MayDiffer || j.someJoined || !d.samplesDue {
		return nil
	}
	d.samplesDue = false
	for i, g := range d.holders.Groups {
		samples := slices.Clone(d.samples[i])
		for k := range samples {
			samples[k].Value = tensor.Tensor(raw.Tensor(samples[k].Value).After(d.step.sampleEvents))
		}
		if err := module.CompareSamples(ctx, g, samples, d.steps, "all ranks must update alike, with one rule, rate and optimiser state, "+
			"and clip by a norm to which no ignored parameter adds; if they are meant to differ, set Config.MayDiffer"); err != nil {
			return err
		}
	}
	return nil
}
