package ddp

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// An edit spoils one rank's arguments to New.
type edit func(*Module, *Config)

// assertRefused checks that all three ranks get the same error, and that nothing else happens.
func assertRefused(t *testing.T, edits map[int]edit, kind error, want string) {
	t.Helper()
	onRanks(t, "threaded", 3, func(ctx context.Context, g *c10d.Group) error {
		mean := []float32{float32(g.Rank())}
		m := Module{
			Params:  []Param{param[float32]("a", 2, 3), param[float32]("b", 2, 3)},
			Buffers: []Buffer{{"mean", tensor.Of(mean)}},
		}
		var cfg Config
		if edit := edits[g.Rank()]; edit != nil {
			edit(&m, &cfg)
		}
		_, err := New(ctx, g, m, cfg)
		assert.ErrorIs(t, err, kind)
		assert.EqualError(t, err, "ddp: "+kind.Error()+": "+want)
		assert.Equal(t, []float32{float32(g.Rank())}, mean)
		return g.Barrier(ctx)
	})
}

func TestEveryRankLearnsOfADifference(t *testing.T) {
	const a, b, mean = `parameter 0 ("a") float32[2 3]`, `parameter 1 ("b") float32[2 3]`, `buffer 0 ("mean") float32[1]`
	for name, c := range map[string]struct {
		edit         edit
		rank0, rank1 string
	}{
		"extra parameter": {func(m *Module, _ *Config) { m.Params = append(m.Params, param[float32]("c")) },
			"no more parameters", `parameter 2 ("c") float32[]`},
		"missing parameter": {func(m *Module, _ *Config) { m.Params = m.Params[:1] },
			b, "no more parameters"},
		"swapped": {func(m *Module, _ *Config) { m.Params[0], m.Params[1] = m.Params[1], m.Params[0] },
			a, `parameter 0 ("b") float32[2 3]`},
		"shape": {func(m *Module, _ *Config) { m.Params[1] = param[float32]("b", 3, 2) },
			b, `parameter 1 ("b") float32[3 2]`},
		"dtype": {func(m *Module, _ *Config) { m.Params[1] = param[float64]("b", 2, 3) },
			b, `parameter 1 ("b") float64[2 3]`},
		"frozen": {func(m *Module, _ *Config) { m.Params[0].Grad = tensor.Tensor{} },
			a, a + ", frozen"},
		"tied": {func(m *Module, _ *Config) { m.Params[1].Value = m.Params[0].Value },
			b, b + `, tied to parameter 0 ("a")`},
		"shared gradient": {func(m *Module, _ *Config) { m.Params[1].Grad = m.Params[0].Grad },
			b, b + `, sharing the gradient of parameter 0 ("a")`},
		"missing buffer": {func(m *Module, _ *Config) { m.Buffers = nil },
			mean, "no more buffers"},
		"ignored": {func(_ *Module, cfg *Config) { cfg.Ignore = []string{"b"} },
			b, `parameter 1 ("b"), ignored`},
		"hook": {func(_ *Module, cfg *Config) { cfg.Hook = CompressFloat16 },
			"Hook set false", "Hook set true"},
		"bucket size": {func(_ *Module, cfg *Config) { cfg.BucketBytes = 8 },
			"BucketBytes 0", "BucketBytes 8"},
	} {
		t.Run(name, func(t *testing.T) {
			assertRefused(t, map[int]edit{1: c.edit}, c10d.ErrMismatch, "rank 0 has "+c.rank0+", where rank 1 has "+c.rank1)
		})
	}
}

func TestTheEarliestDifferenceIsReported(t *testing.T) {
	assertRefused(t, map[int]edit{
		1: func(m *Module, _ *Config) { m.Params[1].Name = "late" },
		2: func(m *Module, _ *Config) { m.Params[0].Name = "early" },
	}, c10d.ErrMismatch, `rank 0 has parameter 0 ("a") float32[2 3], where rank 2 has parameter 0 ("early") float32[2 3]`)
}

func TestEveryRankLearnsOfBadArguments(t *testing.T) {
	for want, spoil := range map[string]edit{
		"BucketBytes is negative: -1":                                 func(_ *Module, cfg *Config) { cfg.BucketBytes = -1 },
		"no parameter has a Grad, so there is nothing to train":       func(m *Module, _ *Config) { *m = Module{} },
		`parameter 1 ("b") has no Value`:                              func(m *Module, _ *Config) { m.Params[1].Value = tensor.Tensor{} },
		"DivideByActive needs Uneven":                                 func(_ *Module, cfg *Config) { cfg.DivideByActive = true },
		`no parameter or buffer has the name "c", which Ignore lists`: func(_ *Module, cfg *Config) { cfg.Ignore = []string{"c"} },
		`parameter 0 ("a") and parameter 1 ("b") share a gradient in two layouts, but BucketViews gives it one: list it once`: func(m *Module, cfg *Config) {
			cfg.BucketViews = true
			m.Params[1] = Param{Name: "b", Value: must(m.Params[0].Value.Transpose(0, 1)), Grad: must(m.Params[0].Grad.Transpose(0, 1))}
		},
		`buffer 0 ("mean"): tensor: the tensor was freed`: func(m *Module, _ *Config) {
			m.Buffers[0].Value = must(tensor.New(tensor.CPU, tensor.Float32, 1))
			assert.NoError(t, m.Buffers[0].Value.Free())
		},
		`parameter 0 ("a"): the gradient is float32[6] on cpu, but the value is float32[2 3] on cpu`: func(m *Module, _ *Config) {
			m.Params[0].Grad = tensor.Of(make([]float32, 6))
		},
		`parameter 0 ("a"): a gradient of int32 cannot be averaged`: func(m *Module, _ *Config) {
			m.Params[0] = param[int32]("a", 2, 3)
		},
		`the gradients of parameter 0 ("a") and parameter 1 ("b") overlap in part`: func(m *Module, _ *Config) {
			rows := param[float32]("", 3, 3).Grad
			m.Params[0].Grad, m.Params[1].Grad = must(rows.Narrow(0, 1, 2)), must(rows.Narrow(0, 0, 2))
		},
	} {
		assertRefused(t, map[int]edit{0: spoil}, c10d.ErrInvalid, "rank 0: "+want)
		assertRefused(t, map[int]edit{2: spoil}, c10d.ErrInvalid, "rank 2: "+want)
	}
}

func TestNewRefusesANilGroup(t *testing.T) {
	_, err := New(t.Context(), nil, Module{}, Config{})
	assert.ErrorIs(t, err, c10d.ErrInvalid)
}

func TestIgnoredTensorsMayDifferAndAreLeftAlone(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		own := make([]float32, 1+g.Rank())
		own[0] = float32(g.Rank())
		d := must(New(ctx, g, Module{
			Params:  []Param{{Name: "expert", Value: tensor.Of(own), Grad: tensor.Of(own)}, param[float32]("a", 1)},
			Buffers: []Buffer{{"local", tensor.Of(own)}},
		}, Config{Ignore: []string{"expert", "local"}}))
		assert.ErrorContains(t, d.Ready(0), "frozen or ignored")
		assert.NoError(t, d.SyncBuffers(ctx))
		assert.NoError(t, d.Sync(ctx))
		assert.Equal(t, float32(g.Rank()), own[0])
		return d.Close()
	})
}

func TestCheckReplicas(t *testing.T) {
	onRanks(t, "threaded", 3, func(ctx context.Context, g *c10d.Group) error {
		params := []Param{param[float32]("a", 2), param[float32]("b", 2, 3)}
		params[1].Value = must(params[1].Value.Transpose(0, 1))
		assert.NoError(t, CheckReplicas(ctx, g, params))
		if g.Rank() == 2 {
			assert.NoError(t, tensor.Copy(params[1].Value, tensor.Of([]float32{5: 1e-45})))
		}
		err := CheckReplicas(ctx, g, params)
		assert.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, `where rank 2 has parameter 1 ("b") with checksum`)
		if g.Rank() == 1 {
			params[0].Value = tensor.Tensor{}
		}
		assert.ErrorIs(t, CheckReplicas(ctx, g, params), c10d.ErrInvalid)
		return g.Barrier(ctx)
	})
}
