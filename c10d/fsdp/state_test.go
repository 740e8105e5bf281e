package fsdp_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

func TestThePassAfterAWriteIntoAnEarlierStateSeesIt(t *testing.T) {
	dir := t.TempDir()
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, m := t.Context(), threeUnits(t, g).Model
		state := m.State()
		require.NoError(t, checkpoint.SaveSharded(ctx, g, dir, state, nil))
		shard := state["2"].Tensor
		for _, c := range []struct {
			want  []float64
			write func() error
		}{
			{[]float64{1, 1}, func() error { return tensor.Copy(shard, tensor.Of([]float64{1})) }},
			{[]float64{2, 2}, func() error { return g.AllReduce(ctx, shard, c10d.Sum) }},
			{[]float64{2, 3}, func() error {
				if g.Rank() == 1 {
					must(tensor.Data[float64](shard))[0] = 3
				}
				return nil
			}},
			{[]float64{10, 10}, func() error { _, err := checkpoint.LoadSharded(ctx, g, dir, state); return err }},
		} {
			require.NoError(t, m.Forward(ctx, 0, look)) // which fetches unit 1 ahead
			require.NoError(t, errors.Join(g.Barrier(ctx), c.write()))
			require.NoError(t, m.Forward(ctx, 1, func(values []tensor.Tensor) error {
				assert.Equal(t, c.want, shardtest.Floats(t, values[0]))
				return nil
			}))
		}
	})
}

func TestWireLeavesFrozenTensorsExact(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		exact := []float64{1 + 1.0/1024, 3 + 1.0/512}
		u := fsdp.Unit{
			Params: []fsdp.Param{
				{Name: "half", DType: tensor.Float16, Shape: []int{2}, Frozen: true},
				{Name: "table", DType: tensor.Float32, Shape: []int{2}, Frozen: true},
				{Name: "trained", DType: tensor.Float32, Shape: []int{2}},
			},
			Init: func(values []tensor.Tensor) (err error) {
				for _, value := range values {
					err = errors.Join(err, tensor.Convert(value, tensor.Of(exact)))
				}
				return err
			},
		}
		m := must(fsdp.New(t.Context(), g, []fsdp.Unit{u}, optim.SGD{}, fsdp.Config{Wire: tensor.BFloat16}))
		require.NoError(t, m.Forward(t.Context(), 0, func(values []tensor.Tensor) error {
			for i, want := range (vectors{exact, exact, {1, 3}}) {
				assert.Equal(t, want, shardtest.Floats(t, values[i]), u.Params[i].Name)
			}
			return nil
		}))
	})
}

func TestShardsWithUnlikeRatesAreRefusedAndCanGoOn(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		x := shardtest.Start(t, g, shardtest.Wrap, plain(fsdp.Config{}, vectors{{0, 0}}))
		require.NoError(t, x.SetLR(float64(1+g.Rank())))
		assert.ErrorContains(t, x.Step(vectors{{1, 1}}), "rank 0 has the learning rate 1 from SetLR, where rank 1 has the learning rate 2")
		require.NoError(t, errors.Join(g.Err(), x.SetLR(3), x.Step(vectors{{1, 1}})))
		assert.Equal(t, vectors{{-3, -3}}, x.Values())
	})
}

func TestStagesWithBuffersOfOneNameAreRefused(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		groups := groupsOf(t, g, "stages", "shards")
		_, err := fsdp.Wrap(t.Context(), groups[1], ddp.Module{Buffers: []ddp.Buffer{{Name: "mean", Value: tensor.Of([]float32{0})}}},
			optim.SGD{}, fsdp.Config{Stages: groups[0]})
		assert.ErrorContains(t, err, `stages 0 and 1 both have the name "mean"`)
	})
}

func TestAMismatchOfCollectivesBreaksTheReplicasToo(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		groups := groupsOf(t, g, "replicas", "shards")
		m := shardtest.Start(t, groups[1], shardtest.Wrap, plain(fsdp.Config{Replicas: groups[0]}, vectors{{0, 0}})).Model
		if g.Rank() == 1 {
			assert.ErrorIs(t, groups[1].Barrier(t.Context()), c10d.ErrMismatch)
		}
		assert.Error(t, m.Step(t.Context()))
		assert.Error(t, groups[0].Err())
		assert.Error(t, groups[1].Err())
		assert.NoError(t, g.Barrier(t.Context()))
	})
}

func TestReplicasThatDifferAreReported(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		groups := groupsOf(t, g, "replicas", "shards")
		x := shardtest.Start(t, groups[1], shardtest.New, plain(fsdp.Config{Replicas: groups[0]}, vectors{{0, 0}}))
		require.NoError(t, tensor.Copy(x.State()["0"].Tensor, tensor.Of([]float64{float64(groups[0].Rank())})))
		assert.ErrorContains(t, x.Model.Step(t.Context()), "change a parameter on all the Replicas")
	})
}

func TestWrapRefusesWhatItCouldNotKeep(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		shards := groupsOf(t, g, "others", "shards")[1]
		m := ddp.Module{
			Params:  []ddp.Param{{Name: "w", Value: tensor.Of([]float32{0}), Grad: tensor.Of([]float32{0})}},
			Buffers: []ddp.Buffer{{Name: "w.step", Value: tensor.Of([]int{0})}},
		}
		_, err := fsdp.Wrap(t.Context(), shards, m, optim.Adam{}, fsdp.Config{})
		assert.ErrorContains(t, err, `"w.step" has the name of another's state`)
		m.Params[0].Placement = mesh.Placement{Group: g, Length: 4}
		_, err = fsdp.Wrap(t.Context(), shards, m, optim.SGD{}, fsdp.Config{})
		assert.ErrorContains(t, err, "name those in Config.Replicas")
	})
}
