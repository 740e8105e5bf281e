package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/tensor"
)

// A checkpoint holds the weights and the number of finished epochs. That is all the state of plain
// SGD. Gorgonia keeps Adam's moments private, so they start again from zero.
const epochsKey = "epochs"

// resume loads the checkpoint at path, if there is one, and returns how many epochs it finished.
func resume(ctx context.Context, g *c10d.Group, path string, state map[string]tensor.Tensor) (int, error) {
	if path == "" {
		return 0, nil
	}
	metadata, err := checkpoint.Load(ctx, g, path, state)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, save(ctx, g, path, state, 0) // fails now, not an epoch later, if the path is no good
	}
	if err != nil {
		return 0, err
	}
	epochs, err := strconv.Atoi(metadata[epochsKey])
	if err != nil || epochs < 0 {
		return 0, fmt.Errorf("%s does not count its epochs: its metadata has %q under %q", path, metadata[epochsKey], epochsKey)
	}
	return epochs, nil
}

func save(ctx context.Context, g *c10d.Group, path string, state map[string]tensor.Tensor, epochs int) error {
	if path == "" {
		return nil
	}
	return checkpoint.Save(ctx, g, path, state, map[string]string{epochsKey: strconv.Itoa(epochs)})
}
