package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/tensor"
)

// PyTorch's orders and gradients are checked in tests/integration.

func nothing(context.Context, pipeline.Pass) error { return nil }

// idle is large enough that a send must wait for its receive.
var idle = pipeline.Stage{DType: tensor.Float32, Shape: []int{300_000}, Forward: nothing, Backward: nothing}

func TestBadArgumentsReachEveryStage(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		for _, c := range []struct {
			want  string
			spoil func(*pipeline.Stage, *pipeline.Config)
		}{
			{"no Forward", func(s *pipeline.Stage, _ *pipeline.Config) { s.Forward = nil }},
			{"stage 1 needs the DType", func(s *pipeline.Stage, _ *pipeline.Config) { s.DType = tensor.Int32 }},
			{"the output of stage 1", func(s *pipeline.Stage, _ *pipeline.Config) { s.Shape = []int{-1} }},
			{"Microbatches, not 0", func(_ *pipeline.Stage, c *pipeline.Config) { c.Microbatches = 0 }},
			{"must be GPipe or", func(_ *pipeline.Stage, c *pipeline.Config) { c.Schedule = 7 }},
			{"where rank 1 has 5 microbatches", func(_ *pipeline.Stage, c *pipeline.Config) { c.Microbatches = 5 }},
		} {
			stage, cfg := idle, pipeline.Config{Microbatches: 4}
			if g.Rank() == 1 {
				c.spoil(&stage, &cfg)
			}
			_, err := pipeline.New(t.Context(), g, stage, cfg)
			assert.ErrorContains(t, err, c.want)
		}
	})
}

func TestAFailingPassEndsTheStepOfEveryStage(t *testing.T) {
	for _, schedule := range []pipeline.Schedule{pipeline.GPipe, pipeline.OneFOneB} {
		for failing := range 3 {
			c10dtest.RunConfig(t, c10d.Config{Size: 3, Backend: "shm"}, func(t testing.TB, g *c10d.Group) {
				stage, steps := idle, 0
				stage.Backward = func(_ context.Context, p pipeline.Pass) error {
					if g.Rank() == failing && steps == 1 && p.Microbatch == 5 {
						return errors.New("out of ideas")
					}
					return nil
				}
				p, err := pipeline.New(t.Context(), g, stage, pipeline.Config{Schedule: schedule, Microbatches: 6})
				require.NoError(t, err)
				assert.ErrorIs(t, []func(context.Context) error{p.Step, p.Step, p.Forward}[g.Rank()](t.Context()), c10d.ErrMismatch)
				require.NoError(t, p.Step(t.Context()))
				require.NoError(t, g.Barrier(t.Context()))
				steps++
				assert.ErrorContains(t, p.Step(t.Context()), "microbatch 5: out of ideas")
				require.NoError(t, p.Close())
				assert.ErrorIs(t, p.Step(t.Context()), c10d.ErrClosed)
				assert.NoError(t, g.Barrier(t.Context()))
			})
		}
	}
}

func TestTheTimeoutEndsTheWaitForAStuckStage(t *testing.T) {
	for stuck := range 2 {
		noticed := make(chan struct{})
		c10dtest.RunConfig(t, c10d.Config{Size: 2, Timeout: time.Second}, func(t testing.TB, g *c10d.Group) {
			stage := idle
			stage.Shape = []int{1}
			if g.Rank() == stuck {
				stage.Forward = func(context.Context, pipeline.Pass) error { <-noticed; return nil }
			}
			p, err := pipeline.New(t.Context(), g, stage, pipeline.Config{Microbatches: 1})
			require.NoError(t, err)
			if err = p.Step(t.Context()); g.Rank() != stuck {
				close(noticed)
				assert.ErrorContains(t, err, fmt.Sprint("rank ", stuck))
			}
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
	}
}

// The send after that pass is withdrawn, so a pipeline that went on would pair the wrong microbatches.
func TestAContextThatEndsInAPassBreaksThePipeline(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stage := idle
		stage.Shape = []int{1}
		if g.Rank() == 0 {
			stage.Forward = func(context.Context, pipeline.Pass) error { cancel(); return nil }
		}
		p, err := pipeline.New(t.Context(), g, stage, pipeline.Config{Microbatches: 2})
		require.NoError(t, err)
		assert.ErrorContains(t, p.Forward(ctx), context.Canceled.Error())
		assert.ErrorIs(t, p.Forward(t.Context()), c10d.ErrAborted)
	})
}
