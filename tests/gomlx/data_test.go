package gomlx

import (
	"iter"
	"math/rand"
	"slices"
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// edited is a dataset whose batches a function has changed.
type edited struct {
	train.Dataset
	edit func(step int, batch *train.Batch)
}

func (e edited) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		step := 0
		for batch, err := range e.Dataset.Iter() {
			e.edit(step, &batch)
			if step++; !yield(batch, err) {
				return
			}
		}
	}
}

func newBackend(t testing.TB) compute.Backend {
	backend, err := fixture.NewBackend()
	require.NoError(t, err)
	return backend
}

func TestSampleReadsEachRowOnce(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		r.makeLoop(t, line(0), 0)
		var mine []int
		_, err := r.loop.RunEpochs(r.ddp.Sample(12, 6, 1, func(rows []int) (train.Batch, error) {
			mine = append(mine, rows...)
			return fixture.Read(rows)
		}), 2)
		require.NoError(t, err)
		require.Len(t, mine, 8)
		assert.NotEqual(t, mine[:4], mine[4:], "the epochs have one order")
		for rows := range slices.Chunk(mine, 4) {
			all, err := c10d.AllGatherValues(r.ctx, r.Group, rows)
			require.NoError(t, err)
			assert.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, slices.Concat(all...))
		}
	})
}

func TestLaterCallsCarryOnInTheData(t *testing.T) {
	want, _ := trainAlone(t, line(0), fixture.Adam(), 2, slices.Repeat(epoch, 4))
	onRanks(t, 2, func(r *rank) {
		r.makeLoop(t, line(0), 2)
		require.NoError(t, r.runSteps(3))
		require.NoError(t, r.runSteps(4))
		for range 3 {
			_, err := r.loop.RunEpochs(r.ddp.Shard(epoch), 1)
			require.NoError(t, err)
		}
		assertClose(t, want, r.equalState(t))
	})
}

func TestShardsAnInMemoryDataset(t *testing.T) {
	rows := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
	want, _ := trainAlone(t, line(0), fixture.Adam(), 0, slices.Collect(slices.Chunk(rows, 4)))
	onRanks(t, 2, func(r *rank) {
		r.makeLoop(t, line(0), 0)
		ds, err := dataset.InMemory(r.trainer.Backend(), fixture.Batches{rows}, true)
		require.NoError(t, err)
		_, err = r.loop.RunEpochs(r.ddp.Shard(ds.BatchSize(4, false)), 1)
		require.NoError(t, err)
		assertClose(t, want, r.equalState(t))

		_, err = r.loop.RunEpochs(r.ddp.Shard(ds.WithRand(rand.New(rand.NewSource(int64(r.Rank())))).Shuffle()), 1)
		assertFails(t, err, c10d.ErrMismatch, "ranks 0 and 1 have read different batches")
	})
}

func TestBadDatasets(t *testing.T) {
	withLabel := func(label *tensors.Tensor) train.Dataset {
		return edited{epoch, func(_ int, batch *train.Batch) { batch.Labels[0] = label }}
	}
	onRanks(t, 1, func(r *rank) {
		r.makeLoop(t, line(0), 0)
		for text, ds := range map[string]train.Dataset{
			"straight from Shard or Sample of its DDP, not a fixture.Batches": epoch,
			"not a *dataset.takeDataset":                                      dataset.Take(r.ddp.Shard(epoch), 1),
			"only a loop from DDP.NewLoop can read":                           r.ddp.Shard(r.ddp.Shard(epoch)),
			"nil dataset":                                                     r.ddp.Shard(nil),
			"has no batches":                                                  r.ddp.Shard(fixture.Batches{}),
			"has 2 rows, and an earlier one has 6":                            r.ddp.Shard(withLabel(tensors.FromValue([]float32{1, 2}))),
			"tensor 1 of a batch is nil":                                      r.ddp.Shard(withLabel(nil)),
			"not 0 and 4":                                                     r.ddp.Sample(0, 4, 1, fixture.Read),
			"not 4 and 0":                                                     r.ddp.Sample(4, 0, 1, fixture.Read),
			"nil function":                                                    r.ddp.Sample(4, 4, 1, nil),
		} {
			_, err := r.loop.RunSteps(ds, 1)
			assertFails(t, err, c10d.ErrInvalid, text)
		}
		_, err := r.trainer.Eval(r.ddp.Shard(epoch))
		assertFails(t, err, c10d.ErrInvalid, "evaluate on the plain dataset")
	})
}

func TestShardLeavesABatchOnTheDevice(t *testing.T) {
	first := func(scope *model.Scope, inputs []*graph.Node) *graph.Node { return line(0)(scope, inputs[0]) }
	want, _ := trainAlone(t, line(0), sgd(), 0, epoch[:2])
	onRanks(t, 2, func(r *rank) {
		backend, d := newBackend(t), gomlxddp.Wrap(sgd(), gomlxddp.Config{})
		var err error
		r.loop, err = d.NewLoop(r.ctx, r.Group, train.NewTrainer(backend, r.store, first, loss.MeanSquaredError, d, nil, nil))
		require.NoError(t, err)
		spread := graph.MustNewExec(backend, func(x *graph.Node) []*graph.Node {
			return []*graph.Node{
				graph.Neg(graph.Neg(x)), graph.ReduceAllMax(x), graph.IsPositive(x),
				graph.ConvertDType(x, dtypes.BFloat16), graph.ConvertDType(graph.MulScalar(x, 1e12), dtypes.Int64),
			}
		})
		var whole []*tensors.Tensor
		ds := edited{epoch, func(_ int, batch *train.Batch) {
			batch.Inputs = spread.MustCall(batch.Inputs[0])
			if whole = batch.Inputs; r.Rank() == 1 { // It must find the same checksum on the host.
				for _, input := range whole {
					input.MaterializeLocal()
				}
				whole = nil
			}
		}}
		r.loop.OnStep("downloads", 0, func(*train.Loop, []*tensors.Tensor) error {
			for _, input := range whole {
				assert.True(t, input.IsShared() || !input.HasLocal(), "%v was downloaded", input.Shape())
			}
			return nil
		})
		_, err = r.loop.RunSteps(d.Shard(ds), 2)
		require.NoError(t, err)
		assertClose(t, want, r.equalState(t))

		swapped := slices.Repeat(fixture.Batches{{r.Rank(), 1 - r.Rank()}}, 3)
		_, err = r.loop.RunSteps(d.Shard(edited{swapped, ds.edit}), 1)
		assertFails(t, err, c10d.ErrMismatch, "have read different batches")
	})
}
