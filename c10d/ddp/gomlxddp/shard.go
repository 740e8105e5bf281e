package gomlxddp

import (
	"fmt"
	"iter"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"
)

// Shard returns the dataset to train on in place of ds. Each rank reads all of ds, and keeps its own rows
// of each batch: the first axis of every input and label that is not a scalar counts the rows.
// A tensor that is on the trainer's device is divided there.
//
// Every call of ds.Iter must give the same batches on all ranks; if not, all get c10d.ErrMismatch.
// A resumed loop reads past the batches that it has had. Where that costs too much, use [DDP.Sample].
func (d *DDP) Shard(ds train.Dataset) train.Dataset {
	if ds == nil {
		return &dataset{ddp: d, name: "nil", err: invalid("Shard got a nil dataset")}
	}
	return &dataset{ddp: d, name: ds.Name(), epoch: func(int) iter.Seq2[divisible, error] {
		return func(yield func(divisible, error) bool) {
			for whole, err := range wholeBatches(ds) {
				more := yield(divisible{whole.rows, whole.slice}, err)
				// The loop has had copies. Finalize fails only for a backend that has closed.
				_ = whole.Finalize()
				if !more {
					return
				}
			}
		}
	}}
}

// A wholeBatch is a batch whose tensors agree on the number of rows.
type wholeBatch struct {
	train.Batch
	rows int
}

func wholeBatches(ds train.Dataset) iter.Seq2[wholeBatch, error] {
	return func(yield func(wholeBatch, error) bool) {
		for batch, err := range ds.Iter() {
			var whole wholeBatch
			if err == nil {
				whole, err = measure(batch)
			}
			if !yield(whole, err) || err != nil {
				return
			}
		}
	}
}

func measure(batch train.Batch) (wholeBatch, error) {
	whole := wholeBatch{Batch: batch}
	for i, t := range slices.Concat(batch.Inputs, batch.Labels) {
		if t == nil || !t.Ok() {
			return wholeBatch{}, invalid("tensor %d of a batch is nil or finalised", i)
		}
		if t.IsScalar() {
			continue
		}
		rows := t.Shape().Dimensions[0]
		switch {
		case rows == 0:
			return wholeBatch{}, invalid("tensor %d of a batch has no rows", i)
		case whole.rows != 0 && rows != whole.rows:
			return wholeBatch{}, invalid("tensor %d of a batch has %d rows, and an earlier one has %d", i, rows, whole.rows)
		case t.ByteSize()%int64(rows) != 0:
			return wholeBatch{}, invalid("tensor %d of a batch, %v, has rows that are not whole bytes", i, t.Shape())
		}
		whole.rows = rows
	}
	if whole.rows == 0 {
		return wholeBatch{}, invalid("a batch has only scalars, and so no rows to divide")
	}
	return whole, nil
}

// slice copies the rows from start up to end, and returns the checksum of all rows.
func (w wholeBatch) slice(d *device, start, end int) (train.Batch, uint32, error) {
	checksum, err := w.checksum(d)
	if err != nil {
		return train.Batch{}, 0, err
	}
	parts := slices.Concat(w.Inputs, w.Labels)
	for i, t := range parts {
		if isOnlyOnDevice(d, t) {
			parts[i], err = sliceOnDevice(d, t, start, end)
		} else {
			parts[i], err = sliceOnHost(t, start, end)
		}
		if err != nil {
			return train.Batch{}, 0, err
		}
	}
	n := len(w.Inputs)
	return train.Batch{Inputs: parts[:n:n], Labels: parts[n:], Spec: w.Spec}, checksum, nil
}

// isOnlyOnDevice reports whether the host would have to download t, and the device can work on it.
func isOnlyOnDevice(d *device, t *tensors.Tensor) bool {
	_, known := elementTypes[t.DType()]
	return d.holds(t) && !t.IsShared() && !t.HasLocal() && t.Size() > 0 && (known || t.DType() == dtypes.Bool) && !t.DType().IsComplex()
}

func sliceOnHost(t *tensors.Tensor, start, end int) (*tensors.Tensor, error) {
	src, err := bytesOf(t)
	if err != nil {
		return nil, err
	}
	shape := t.Shape().Clone()
	if !t.IsScalar() {
		src = src[start*(len(src)/shape.Dimensions[0]):]
		shape.Dimensions[0] = end - start
	}
	part := tensors.FromShape(shape)
	return part, part.MutableBytes(func(dst []byte) { copy(dst, src) })
}

func sliceOnDevice(d *device, t *tensors.Tensor, start, end int) (*tensors.Tensor, error) {
	parts, err := d.call(fmt.Sprintln("rows", start, end), func(_ *graph.Graph, x []*graph.Node) []*graph.Node {
		if x[0].IsScalar() {
			return []*graph.Node{graph.Identity(x[0])}
		}
		return []*graph.Node{graph.Slice(x[0], graph.AxisRange(start, end))}
	}, []*tensors.Tensor{t})
	if err != nil {
		return nil, err
	}
	return parts[0], nil
}
