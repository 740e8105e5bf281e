package gomlx

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// trainLocally resumes from this rank's folder in dir, trains up to a step, saves, and returns the weights.
func (r *rank) trainLocally(t *testing.T, dir string, cfg localsgd.Config, steps int) ([]float64, error) {
	handler, err := checkpoint.Build(r.store).Dir(filepath.Join(dir, fmt.Sprint(r.Rank()))).Done()
	require.NoError(t, err)
	trainer, err := fixture.NewTrainer(r.store, line(float32(r.Rank())), fixture.Adam(), 0)
	require.NoError(t, err)
	loop := train.NewLoop(trainer)
	gomlxddp.AttachLocalSGD(r.ctx, r.Group, loop, cfg)
	if _, err := loop.RunSteps(slices.Repeat(epoch[r.Rank():][:1], steps), steps-loop.LoopStep); err != nil {
		return nil, err
	}
	return fixture.StateOf(r.store)["/w"], handler.Save()
}

func TestLocalSGDAveragesEachRoundAndResumesExactly(t *testing.T) {
	train := func(dir string, cfg localsgd.Config, steps int) (weights [2][]float64) {
		onRanks(t, 2, func(r *rank) {
			var err error
			weights[r.Rank()], err = r.trainLocally(t, dir, cfg, steps)
			require.NoError(t, err)
		})
		return weights
	}
	apart, averaged := train(t.TempDir(), localsgd.Config{Every: 4}, 3), train(t.TempDir(), localsgd.Config{Every: 3}, 3)
	require.NotEqual(t, apart[0], apart[1])
	assert.Equal(t, averaged[0], averaged[1])
	for i, got := range averaged[0] {
		assert.InDelta(t, (apart[0][i]+apart[1][i])/2, got, rounding)
	}

	diloco, dir := localsgd.Config{Every: 3, Outer: optim.SGD{LR: 0.7, Momentum: 0.9, Nesterov: true}}, t.TempDir()
	for _, steps := range []int{1, 3, 7} {
		train(dir, diloco, steps)
	}
	assert.Equal(t, train(t.TempDir(), diloco, 9), train(dir, diloco, 9))

	onRanks(t, 2, func(r *rank) {
		_, err := r.trainLocally(t, []string{dir, t.TempDir()}[r.Rank()], diloco, 12)
		assertFails(t, err, c10d.ErrMismatch, "no checkpoint of local SGD")
	})
	onRanks(t, 2, func(r *rank) {
		_, err := r.trainLocally(t, dir, localsgd.Config{Every: 3, Outer: optim.Adam{LR: 1}}, 12)
		assert.ErrorContains(t, err, "another outer rule")
	})
}
