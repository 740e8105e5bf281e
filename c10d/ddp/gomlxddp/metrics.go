package gomlxddp

import (
	"fmt"
	"hash/crc32"
	"iter"
	"math"
	"slices"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/tensor"
)

// gather returns each rank's numbers. The checksum of the data rides along, to save a collective.
func (r *run) gather(mine []float64, checksum uint32) (byRank [][]float64, _ error) {
	mine = append([]float64{float64(checksum)}, mine...)
	all := make([]float64, len(mine)*r.group.Size())
	if err := r.group.AllGather(r.ctx, tensor.Of(all), tensor.Of(mine)); err != nil {
		return nil, err
	}
	for theirs := range slices.Chunk(all, len(mine)) {
		if theirs[0] != all[0] {
			return nil, mismatch("ranks 0 and %d have read different batches, so they cannot divide them: a dataset must "+
				"give the same ones in the same order on all ranks, and one that shuffles needs a fixed seed", len(byRank))
		}
		byRank = append(byRank, theirs[1:])
	}
	return byRank, nil
}

// take removes the first n numbers of each rank, and returns them.
func take(byRank [][]float64, n int) (taken []report) {
	for rank, numbers := range byRank {
		taken, byRank[rank] = append(taken, numbers[:n]), numbers[n:]
	}
	return taken
}

func takeOne(byRank [][]float64) []float64 { return slices.Concat(take(byRank, 1)...) }

// floatsOf returns the elements of a metric, or none if they are not floats.
func floatsOf(metric *tensors.Tensor) ([]float64, error) {
	if !metric.DType().IsFloat() {
		return nil, nil
	}
	view, err := mutableView(metric)
	if err != nil {
		return nil, err
	}
	values := make([]float64, view.Len())
	return values, tensor.Convert(tensor.Of(values), view)
}

// takeMean sets a metric of a float type to the weighted sum of the ranks' next numbers.
func takeMean(metric *tensors.Tensor, byRank [][]float64, weights []float64) error {
	if !metric.DType().IsFloat() {
		return nil
	}
	means := make([]float64, metric.Size())
	for i := range means {
		values := takeOne(byRank)
		means[i] = weightedSum(weights, func(rank int) float64 { return values[rank] })
	}
	view, err := mutableView(metric)
	if err != nil {
		return err
	}
	return tensor.Convert(view, tensor.Of(means))
}

// combineMetrics replaces a step's metrics with those of the whole batch, and returns the weight of this
// rank's loss in it. If the loss cannot be applied, all ranks get the same error.
func (r *run) combineMetrics(metrics []*tensors.Tensor) (weight float64, _ error) {
	reporters := make([]*reporter, len(metrics)) // nil but for scalar floats
	mine := []float64{r.current.weight, r.current.portion}
	for i, metric := range metrics {
		values, err := floatsOf(metric)
		if err != nil {
			return 0, err
		}
		if m, ok := r.trainer.TrainMetrics()[i].(*reporter); ok && m.dtype.IsFloat() {
			reporters[i], values = m, m.read(values)
		}
		mine = append(mine, values...)
	}
	if reporters[0] == nil {
		return 0, invalid("the loss is of type %v, not a float", metrics[0].DType())
	}
	byRank, err := r.gather(mine, r.current.checksum)
	if err != nil {
		return 0, err
	}

	rowWeights, portions := takeOne(byRank), takeOne(byRank)
	for i, m := range reporters {
		if m == nil {
			if err := takeMean(metrics[i], byRank, rowWeights); err != nil {
				return 0, err
			}
			continue
		}
		reports := take(byRank, reportLength)
		weights, flaw := weigh(reports, rowWeights, portions)
		if m.isLoss {
			if err := r.checkLoss(reports, weights, flaw); err != nil {
				return 0, err
			}
			weight = weights[r.group.Rank()]
		}
		if flaw == 0 {
			metrics[i] = m.combine(reports, weights, rowWeights)
		} else {
			metrics[i] = m.average(reports, rowWeights)
		}
	}
	return weight, nil
}

func (r *run) checkLoss(reports []report, weights []float64, flaw flaw) error {
	if flaw != 0 {
		return invalid("the loss of step %d %v, so the ranks' gradients cannot be combined into that of the whole batch: "+
			"make it one mean, over rows or over what a mask keeps, or set Config.LossPerRank to train on the "+
			"mean of the ranks' own losses", r.steps, flaw)
	}
	for rank, rep := range reports {
		if loss := rep[valueAt]; weights[rank] != 0 && (math.IsNaN(loss) || math.IsInf(loss, 0)) {
			return fmt.Errorf("gomlxddp: the loss of step %d is %v on rank %d, so no rank has applied it", r.steps, loss, rank)
		}
	}
	return nil
}

// averageMetrics replaces each metric of a float type with its mean over the ranks, weighted by their rows.
func (r *run) averageMetrics(metrics []*tensors.Tensor, rows int, checksum uint32) error {
	mine := []float64{float64(rows)}
	for _, metric := range metrics {
		values, err := floatsOf(metric)
		if err != nil {
			return err
		}
		mine = append(mine, values...)
	}
	byRank, err := r.gather(mine, checksum)
	if err != nil {
		return err
	}
	weights := takeOne(byRank)
	total := weightedSum(weights, func(int) float64 { return 1 })
	for rank := range weights {
		weights[rank] /= total
	}
	for _, metric := range metrics {
		if err := takeMean(metric, byRank, weights); err != nil {
			return err
		}
	}
	return nil
}

// Eval is [train.Trainer.Eval] with the batches of ds dealt out among the ranks. All pass the same finite
// dataset, and get the mean of the ranks' metrics, weighted by their rows. That is the metric of the whole
// dataset if it is a mean itself; for any other, such as a median, call the trainer's Eval.
//
// It is collective, and uses the group and context of the last [DDP.NewLoop].
func (d *DDP) Eval(ds train.Dataset) (metrics []*tensors.Tensor, err error) {
	if d.run == nil || ds == nil {
		return nil, invalid("Eval needs a dataset, and an earlier call of NewLoop")
	}
	err = catch(func() error {
		mine := &dealt{Dataset: ds, device: d.run.device, rank: d.run.group.Rank(), size: d.run.group.Size()}
		if metrics, err = d.run.trainer.Eval(mine); err != nil {
			return err
		}
		return d.run.averageMetrics(metrics, mine.rows, mine.checksum)
	})
	if err != nil {
		return nil, err
	}
	return metrics, nil
}

// dealt is every size-th batch of a dataset. GoMLX refuses to evaluate nothing, so a rank whose turn never
// comes gets the last batch, whose rows it does not count.
type dealt struct {
	train.Dataset
	device     *device
	rank, size int
	rows       int
	checksum   uint32 // of all ranks' batches
}

func (d *dealt) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		var skipped train.Batch
		// Finalize fails only for a backend that has closed, which frees the memory too.
		defer func() { _ = skipped.Finalize() }()
		index := 0
		for whole, err := range wholeBatches(d.Dataset) {
			var checksum uint32
			if err == nil {
				checksum, err = whole.checksum(d.device)
			}
			if err != nil {
				yield(train.Batch{}, err)
				return
			}
			d.checksum = crc32.Update(d.checksum, crc32.IEEETable, fmt.Appendln(nil, checksum))
			if index%d.size == d.rank {
				d.rows += whole.rows
				if !yield(whole.Batch, nil) {
					return
				}
			} else {
				_ = skipped.Finalize()
				skipped = whole.Batch
			}
			index++
		}
		if index > 0 && d.rows == 0 {
			last := skipped
			skipped = train.Batch{}
			yield(last, nil)
		}
	}
}
