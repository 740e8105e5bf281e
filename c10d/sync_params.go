package c10d

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// SyncParams brings the replicas of a module up to date, for a rank that keeps
// one on each of several devices. Each list has an entry for each replica.
//
// It copies params[0] to this rank's other replicas, and rank 0's buffers[0] to
// every replica of every rank, as by [Group.BroadcastCoalesced]. Parameters
// never travel between ranks, which may keep different numbers of replicas.
// With nil buffers it waits for no other rank, but every rank must still call it.
func SyncParams(ctx context.Context, g *Group, params, buffers [][]tensor.Tensor, bufferBytes int) error {
	if err := cmp.Or(checkBufferBytes(bufferBytes), checkReplicas(params, buffers)); err != nil {
		return g.refuse(KindSyncParams, err)
	}
	return g.run(ctx, &Call{
		Kind: KindSyncParams, SrcList: slices.Concat(params...), DstList: slices.Concat(buffers...),
		Replicas: len(params), BufferBytes: bufferBytes,
	})
}

func checkReplicas(params, buffers [][]tensor.Tensor) error {
	if len(params) == 0 {
		return invalid("params is empty, and needs an entry for each replica")
	}
	if len(buffers) != 0 && len(buffers) != len(params) {
		return invalid("params has %d replicas, but buffers has %d", len(params), len(buffers))
	}
	paramLabels, err := checkAlike("params", params)
	if err != nil {
		return err
	}
	bufferLabels, err := checkAlike("buffers", buffers)
	if err != nil {
		return err
	}
	if i, j, found := tensorutil.FindOverlap(slices.Concat(slices.Concat(params, buffers)...), nil); found {
		labels := slices.Concat(paramLabels, bufferLabels)
		return invalid("%v overlaps %v", labels[i], labels[j])
	}
	return nil
}

type replicaLabel struct {
	list           string
	replica, index int
}

func (l replicaLabel) String() string { return fmt.Sprintf("%s[%d][%d]", l.list, l.replica, l.index) }

// checkAlike compares each replica with the first, and labels their tensors in order.
func checkAlike(list string, replicas [][]tensor.Tensor) (labels []replicaLabel, err error) {
	for r, replica := range replicas {
		if len(replica) != len(replicas[0]) {
			return nil, invalid("%s[%d] has %d tensors, but %s[0] has %d", list, r, len(replica), list, len(replicas[0]))
		}
		for i, t := range replica {
			label := replicaLabel{list, r, i}
			if err := raw.Tensor(t).Check(); err != nil {
				return nil, invalid("%v: %w", label, err)
			}
			if first := replicas[0][i]; t.DType() != first.DType() || t.Len() != first.Len() {
				return nil, invalid("%v is %v, but %v is %v", label, t, replicaLabel{list, 0, i}, first)
			}
			labels = append(labels, label)
		}
	}
	return labels, nil
}
