package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
)

// state is all that decides the next step.
func (r *run) state() (map[string]checkpoint.Shard, error) {
	if r.averager == nil {
		return r.model.State(), nil
	}
	return r.averager.Shards(r.model.State())
}

func (r *run) save(ctx context.Context, step int) error {
	if r.checkpoint == "" {
		return nil
	}
	state, err := r.state()
	if err != nil {
		return err
	}
	metadata := map[string]string{"step": strconv.Itoa(step), "model": r.architecture()}
	return checkpoint.SaveSharded(ctx, r.world, r.checkpoint, state, metadata)
}

// resume returns the number of steps that are done.
func (r *run) resume(ctx context.Context) (int, error) {
	r.printf("%d characters, %d different ones; %d stage(s) x %d replica(s) x %d shard(s) x %d tensor part(s)\n",
		len(r.text.tokens), len(r.text.alphabet), r.stages, r.replicas, r.shards, r.tensor)
	if r.checkpoint == "" {
		return 0, nil
	}
	state, err := r.state()
	if err != nil {
		return 0, err
	}
	metadata, err := checkpoint.LoadSharded(ctx, r.world, r.checkpoint, state)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0, r.save(ctx, 0) // fails now, and not much later, if the folder is no good
	case errors.Is(err, c10d.ErrMismatch):
		return 0, fmt.Errorf("%s is from another -blocks, -width, -length or text, or under -every from other replicas: %w", r.checkpoint, err)
	case err != nil:
		return 0, err
	case metadata["model"] != r.architecture():
		return 0, fmt.Errorf("%s is from another -blocks, or a text with other characters", r.checkpoint)
	}
	r.printf("resuming after step %s\n", metadata["step"])
	return strconv.Atoi(metadata["step"])
}
