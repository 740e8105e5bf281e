package gomlx

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gomlx/compute/dtypes/bfloat16"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

var adam = fixture.AdamRule

func (r *rank) trySharded(fn modelFn, rule optim.Rule, cfg gomlxddp.Config, accumulate int) error {
	r.ddp = gomlxddp.WrapSharded(rule, cfg)
	return r.newLoop(fn, accumulate)
}

func (r *rank) makeSharded(t *testing.T, fn modelFn) {
	require.NoError(t, r.trySharded(fn, adam, gomlxddp.Config{}, 0))
}

func (r *rank) newLoop(fn modelFn, accumulate int) (err error) {
	if r.trainer, err = fixture.NewTrainer(r.store, fn, r.ddp, accumulate); err == nil {
		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
	}
	return err
}

// withoutMoments drops what only GoMLX's Adam keeps in the store.
func withoutMoments(state fixture.State) fixture.State {
	for path := range state {
		if strings.HasPrefix(path, "/"+optimizer.AdamDefaultScope) {
			delete(state, path)
		}
	}
	return state
}

// trainSharded resumes from dir, which only the last rank loads, takes some steps, and saves.
func trainSharded(t *testing.T, ranks int, fn modelFn, dir string, steps int) (state fixture.State) {
	onRanks(t, ranks, func(r *rank) {
		if r.Rank() == ranks-1 {
			checkpoint.Build(r.store).Dir(dir).MustDone()
		}
		r.makeSharded(t, fn)
		require.NoError(t, r.runSteps(steps))
		require.NoError(t, r.ddp.Save(dir, 1))
		if got := r.equalState(t); r.Rank() == 0 {
			state = got
		}
	})
	return state
}

func TestShardedMatchesOneProcess(t *testing.T) {
	// This halves a weight after each update, which gives it new memory.
	shrinking := func(scope *model.Scope, x *graph.Node) *graph.Node {
		train.AddPerStepUpdateGraphFn(scope, x.Graph(), func(scope *model.Scope, g *graph.Graph) {
			v := scope.Store().GetVariable("/out/dense/weights")
			v.SetNodeValue(graph.MulScalar(v.NodeValue(g), 0.5))
		})
		return fixture.Model(scope, x)
	}
	for name, c := range map[string]struct {
		ranks, accumulate int
		fn                modelFn
		rule              optim.Rule
		alone             optimizer.Interface
	}{
		"one rank":     {1, 0, fixture.Model, adam, fixture.Adam()},
		"AdamW":        {3, 0, fixture.Model, optim.AdamW{Eps: 0.1, WeightDecay: 0.3}, optimizer.Adam().Epsilon(0.1).WeightDecay(0.3).Done()},
		"accumulation": {2, 5, fixture.Model, adam, fixture.Adam()},
		"moved weight": {2, 0, shrinking, adam, fixture.Adam()},
		"no schedule":  {2, 0, line(0), &optim.SGD{LR: 0.02}, optimizer.StochasticGradientDescent().WithDecay(false).WithLearningRate(0.02)},
	} {
		t.Run(name, func(t *testing.T) {
			want, wantLosses := trainAlone(t, c.fn, c.alone, c.accumulate, append(epoch[:5:5], epoch...))
			want = withoutMoments(want)
			onRanks(t, c.ranks, func(r *rank) {
				require.NoError(t, r.trySharded(c.fn, c.rule, gomlxddp.Config{}, c.accumulate))
				losses := recordLosses(r.loop)
				for range 2 { // Reading the weights leaves copies on the host, which must not go stale.
					require.NoError(t, r.runSteps(len(epoch)))
					r.equalState(t)
				}
				assertClose(t, want, fixture.StateOf(r.store))
				assert.InDeltaSlice(t, wantLosses, *losses, rounding)
			})
		})
	}
}

func TestShardedClipsAsWrapDoes(t *testing.T) {
	cfg := gomlxddp.Config{ClipNorm: 0.1}
	onRanks(t, 2, func(r *rank) {
		require.NoError(t, r.tryLoop(fixture.Model, fixture.Adam(), cfg, 0))
		require.NoError(t, r.runSteps(3))
		want := withoutMoments(r.equalState(t))

		r.store = fixture.NewStore(1)
		require.NoError(t, r.trySharded(fixture.Model, adam, cfg, 0))
		require.NoError(t, r.runSteps(3))
		assertClose(t, want, r.equalState(t))
	})
}

func TestShardedTakesTheHyperparameterAndSparesNoDecay(t *testing.T) {
	// Neither variable has a gradient, so only decay changes them.
	idle := func(scope *model.Scope, x *graph.Node) *graph.Node {
		a, b := scope.VariableWithValue("a", float32(8)), scope.VariableWithValue("b", 8.0)
		c := scope.VariableWithValue("c", []float64{8, 16})
		sum := graph.Add(a.NodeValue(x), graph.ConvertDType(graph.Add(b.NodeValue(x), graph.ReduceAllSum(c.NodeValue(x))), x.DType()))
		return graph.Mul(graph.MulScalar(graph.ReduceAndKeep(x, graph.ReduceSum, 1), 0), sum)
	}
	onRanks(t, 2, func(r *rank) {
		r.store.SetParam(optimizer.ParamLearningRate, 0.5)
		cfg := gomlxddp.Config{NoDecay: func(path string) bool { return path == "/b" }}
		require.NoError(t, r.trySharded(idle, optim.SGD{WeightDecay: 1}, cfg, 0))
		require.NoError(t, r.runSteps(2))
		for path, want := range map[string]any{"/a": float32(2), "/b": 8.0, "/c": []float64{2, 4}} {
			assert.Equal(t, want, r.store.GetVariable(path).MustValue().Value(), path)
		}
	})
}

// Each step is too small for bfloat16, so only a master adds them up.
func TestShardedKeepsMastersAndRulesByName(t *testing.T) {
	idle := func(scope *model.Scope, x *graph.Node) *graph.Node {
		half, fast := scope.VariableWithValue("half", []bfloat16.BFloat16{bfloat16.FromFloat32(1)}), scope.VariableWithValue("fast", float32(1))
		sum := graph.Add(graph.ReduceAllSum(graph.ConvertDType(half.NodeValue(x), x.DType())), fast.NodeValue(x))
		return graph.Mul(graph.MulScalar(graph.ReduceAndKeep(x, graph.ReduceSum, 1), 0), sum)
	}
	onRanks(t, 2, func(r *rank) {
		rules := map[string]optim.Rule{"/fast": optim.SGD{LR: 0.5, WeightDecay: 1}}
		cfg := gomlxddp.Config{RuleFor: func(path string) optim.Rule { return rules[path] }}
		require.NoError(t, r.trySharded(idle, optim.SGD{LR: 1.0 / 1024, WeightDecay: 1}, cfg, 0))
		require.NoError(t, r.runSteps(4))
		assert.Equal(t, []bfloat16.BFloat16{bfloat16.FromFloat32(1 - 1.0/256)}, r.store.GetVariable("/half").MustValue().Value())
		assert.InDelta(t, 1.0/16, r.store.GetVariable("/fast").MustValue().Value(), 1e-7)
	})
}

func TestShardedResumesExactly(t *testing.T) {
	want, dir := trainSharded(t, 2, fixture.NoisyModel, t.TempDir(), 7), t.TempDir()
	// A run without steps must pass on the state that it has not yet loaded, or the lack of one.
	for _, steps := range []int{0, 3, 0} {
		trainSharded(t, 2, fixture.NoisyModel, dir, steps)
	}
	// A kill during one more such run's Save would have left this.
	folders, err := filepath.Glob(filepath.Join(dir, "optimizer-n0000002-*"))
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(dir, strings.Replace(filepath.Base(folders[0]), "0002-", "0003-", 1)), 0o700))
	assert.Equal(t, want, trainSharded(t, 2, fixture.NoisyModel, dir, 4))
	got, _ := load(t, dir)
	assert.Equal(t, want, got, "GoMLX alone reads the weights")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 3)
}

func TestShardedResumesOnAnotherNumberOfRanks(t *testing.T) {
	want, _ := trainAlone(t, fixture.Model, fixture.Adam(), 0, append(epoch[:5:5], epoch[:3]...))
	dir := t.TempDir()
	trainSharded(t, 2, fixture.Model, dir, 3)
	trainSharded(t, 3, fixture.Model, dir, 3)
	assertClose(t, withoutMoments(want), trainSharded(t, 1, fixture.Model, dir, 2))
}

func TestEachRankHoldsItsShareOfTheMoments(t *testing.T) {
	dir := t.TempDir()
	for path := range trainSharded(t, 4, fixture.Model, dir, 1) {
		assert.NotContains(t, path, "moment")
	}
	// Each rank writes what it holds into a file of its own.
	files, err := filepath.Glob(filepath.Join(dir, "optimizer-*", "*.safetensors"))
	require.NoError(t, err)
	require.Len(t, files, 4)
	for _, file := range files {
		stored, err := safetensors.OpenFile(file)
		require.NoError(t, err)
		for _, moment := range []string{"exp_avg", "exp_avg_sq"} {
			assert.Equal(t, []int{2, 6}, stored.Lookup("/left/dense/weights."+moment).Shape, "of 8 rows")
		}
		stored.Close()
	}
}

func TestShardedStateIsNeverDroppedInSilence(t *testing.T) {
	saved, plain, handled, bare := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	onRanks(t, 2, func(r *rank) {
		r.makeLoop(t, line(0), 0)
		require.NoError(t, r.runSteps(1))
		require.NoError(t, r.ddp.Save(plain, 1))

		r.store = fixture.NewStore(1)
		r.makeSharded(t, line(0))
		require.NoError(t, r.runSteps(1))
		require.NoError(t, r.ddp.Save(saved, 1))
		require.NoError(t, r.ddp.Save(bare, 1))
		if r.Rank() == 0 {
			require.NoError(t, checkpoint.Build(r.store).Dir(handled).MustDone().Save())
		}

		_, err := r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		require.NoError(t, err, "the same group keeps the state")
		other, err := r.Split(r.ctx, 0, r.Rank())
		require.NoError(t, err)
		defer other.Close()
		_, err = r.ddp.NewLoop(r.ctx, other, r.trainer)
		assertFails(t, err, c10d.ErrInvalid, "does not pass to another group")

		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		require.NoError(t, err)
		require.NoError(t, r.runSteps(1))
		checkpoint.Load(r.store).Dir(handled).MustDone()
		_, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		assertFails(t, err, c10d.ErrInvalid, "lacks the state that belongs to this store")
		checkpoint.Load(r.store).Dir(saved).MustDone()
		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		require.NoError(t, err)
		require.NoError(t, r.runSteps(1))
	})
	folders, err := filepath.Glob(filepath.Join(bare, "optimizer-*"))
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(folders[0]))

	sharded := func(rule optim.Rule) func() *gomlxddp.DDP {
		return func() *gomlxddp.DDP { return gomlxddp.WrapSharded(rule, gomlxddp.Config{}) }
	}
	for text, c := range map[string]struct {
		dir  string
		wrap func() *gomlxddp.DDP
	}{
		"whose state Wrap cannot use":              {saved, func() *gomlxddp.DDP { return gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{}) }},
		"are not the checkpoint's":                 {saved, sharded(optim.SGD{LR: 0.1})},
		"the state of one of GoMLX's optimisers":   {plain, sharded(adam)},
		"a checkpoint that DDP.Save did not write": {handled, sharded(adam)},
		"lacks the optimiser's state":              {bare, sharded(adam)},
	} {
		onRanks(t, 2, func(r *rank) {
			resume := func(clears bool) error {
				r.store, r.ddp = fixture.NewStore(1), c.wrap()
				checkpoint.Load(r.store).Dir(c.dir).MustDone()
				if clears {
					require.NoError(t, r.ddp.Clear(r.store.RootScope()))
				}
				if err := r.newLoop(line(0), 0); err != nil {
					return err
				}
				return r.runSteps(1)
			}
			err := resume(false)
			assert.ErrorContains(t, err, text)
			assert.ErrorContains(t, err, "call Clear")
			require.NoError(t, resume(true), text)
			assert.EqualValues(t, 2, r.trainer.GlobalStep())
		})
	}
}

func TestShardedNamesMisuse(t *testing.T) {
	nested := func(scope *model.Scope, x *graph.Node) *graph.Node {
		cosineschedule.New(scope.In("model"), x.Graph(), x.DType()).LearningRate(0.05).PeriodSteps(100).Done()
		return line(0)(scope, x)
	}
	type misuse struct {
		fn     modelFn
		rule   optim.Rule
		cfg    gomlxddp.Config
		params map[string]any
	}
	for text, c := range map[string]misuse{
		"needs a rule":                         {fn: line(0)},
		"there is no learning rate":            {fn: line(0), rule: optim.Adam{}},
		"Beta1 is 2":                           {fn: line(0), rule: optim.Adam{LR: 1, Beta1: 2}},
		"Config.Hook":                          {fn: line(0), rule: adam, cfg: gomlxddp.Config{Hook: ddp.CompressBFloat16}},
		`hyperparameter "/clip_step_by_value"`: {fn: line(0), rule: adam, params: map[string]any{optimizer.ParamClipStepByValue: 0.1}},
		"give the schedule the root scope":     {fn: nested, rule: adam},
	} {
		onRanks(t, 2, func(r *rank) {
			r.store.SetParams(c.params)
			err := r.trySharded(c.fn, c.rule, c.cfg, 0)
			if err == nil {
				err = r.runSteps(1)
			}
			assertFails(t, err, c10d.ErrInvalid, text)
		})
	}
	onRanks(t, 1, func(r *rank) {
		err := r.tryLoop(line(0), fixture.Adam(), gomlxddp.Config{NoDecay: func(string) bool { return true }}, 0)
		assertFails(t, err, c10d.ErrInvalid, "are for WrapSharded")
		err = r.tryLoop(line(0), fixture.Adam(), gomlxddp.Config{RuleFor: func(string) optim.Rule { return nil }}, 0)
		assertFails(t, err, c10d.ErrInvalid, "are for WrapSharded")

		r.ddp = gomlxddp.WrapSharded(adam, gomlxddp.Config{})
		r.ddp.State()
		assertFails(t, r.newLoop(line(0), 0), c10d.ErrInvalid, "in each generation load the last checkpoint")

		r.makeSharded(t, fixture.Model)
		require.NoError(t, r.runSteps(1))
		r.store.GetVariable("/out/dense/weights").SetTrainable(false)
		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		require.NoError(t, err)
		assertFails(t, r.runSteps(1), c10d.ErrInvalid, "the same trainable variables in every update")

		r.store = fixture.NewStore(1)
		r.makeLoop(t, line(0), 0)
		assertFails(t, r.trySharded(line(0), adam, gomlxddp.Config{}, 0), c10d.ErrInvalid, "cannot take turns")
	})
}

func TestShardedComparesTheRanks(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.ddp = []*gomlxddp.DDP{gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{}), gomlxddp.WrapSharded(adam, gomlxddp.Config{})}[r.Rank()]
		assertFails(t, r.newLoop(line(0), 0), c10d.ErrMismatch, "whether the optimiser is sharded")

		r.store = fixture.NewStore(1)
		require.NoError(t, r.trySharded(line(0), optim.Adam{LR: 1, Eps: float64(1 + r.Rank())}, gomlxddp.Config{}, 0))
		assertFails(t, r.runSteps(1), c10d.ErrMismatch, "the rule")

		r.store = fixture.NewStore(1)
		r.makeSharded(t, line(0))
		require.NoError(t, r.runSteps(1))
		require.NoError(t, r.store.GetVariable("/optimizers/learning_rate").SetValue(tensors.FromScalar(float32(1+r.Rank()))))
		assertFails(t, r.runSteps(1), c10d.ErrMismatch, "rate")
	})
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		r.makeSharded(t, line(0))
		if r.Rank() == 0 {
			assert.ErrorContains(t, r.ddp.Save(dir, 1), "all ranks must call Save")
		} else {
			assert.Error(t, r.runSteps(1))
		}
	})
}
