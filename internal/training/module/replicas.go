package module

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A Replica is a tensor that has the same bits on all ranks of a group.
type Replica struct {
	Label string
	Value tensor.Tensor
}

// CompareReplicas returns ErrMismatch on every rank unless the replicas are equal. Only checksums travel.
func CompareReplicas(ctx context.Context, g *c10d.Group, replicas []Replica) error {
	sums, digest := make([]uint32, len(replicas)), len(replicas)
	var invalid error
	for i := 0; i < len(replicas) && invalid == nil; i++ {
		var err error
		if sums[i], err = tensorutil.Checksum(replicas[i].Value); err != nil {
			invalid = fmt.Errorf("%s: %w", replicas[i].Label, err)
		}
		digest = agree.Mix(digest, int(sums[i]))
	}
	return agree.SameDigest(ctx, g, digest, func() (lines []string) {
		for i, r := range replicas {
			lines = append(lines, fmt.Sprintf("%s with checksum %08x", r.Label, sums[i]))
		}
		return append(lines, "no more parameters")
	}, invalid)
}

// Training compares a sample of its replicas now and then, which costs next to nothing. That is enough,
// because what makes them drift apart, such as another rate or clip, changes nearly every element.
const (
	sampleElements = 256
	sampleInterval = 32
)

// SampleOf returns the sample of a parameter.
func SampleOf(name string, value tensor.Tensor) Replica {
	return Replica{fmt.Sprintf("parameter %q", name), Sample(value)}
}

// CompareSamples is [CompareReplicas] in the given step of training, with advice for replicas that differ.
func CompareSamples(ctx context.Context, g *c10d.Group, samples []Replica, step int, advice string) error {
	if g.Size() == 1 {
		return nil
	}
	err := CompareReplicas(ctx, g, samples)
	if err != nil && g.Err() == nil {
		return fmt.Errorf("the replicas in %q differ in step %d: %w; %s", g.Name(), step, err, advice)
	}
	return err
}

// IsSampled reports whether replicas are compared in a step, counted from 1. Early steps are compared
// more often, so that a mistake in the program shows at once.
func IsSampled(step int) bool { return step&(step-1) == 0 || step%sampleInterval == 0 }

// Sample returns a view of some elements of a usable tensor. They are spread over it if it is contiguous.
func Sample(t tensor.Tensor) tensor.Tensor {
	if stride := t.Len() / sampleElements; stride > 1 && t.Contiguous() {
		t, _ = t.Reshape(t.Len()) // none of these views can fail
		t, _ = t.Narrow(0, 0, sampleElements*stride)
		t, _ = t.Reshape(sampleElements, stride)
		t, _ = t.Narrow(1, 0, 1)
		return t
	}
	shape, left := t.Shape(), sampleElements
	for dim := len(shape) - 1; dim >= 0; dim-- {
		if shape[dim] > left {
			t, _ = t.Narrow(dim, 0, left) // the range is within the shape
		}
		left = max(1, left/max(1, shape[dim]))
	}
	return t
}
