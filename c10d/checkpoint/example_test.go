package checkpoint_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

// A job of two ranks saves its weights, and a job of three resumes from them.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "model.safetensors")

	fmt.Println(launch.Threads(context.Background(), 2, func(ctx context.Context, g *c10d.Group) error {
		state := map[string]tensor.Tensor{"weights": tensor.Of([]float32{0.5, -2})}
		return checkpoint.Save(ctx, g, path, state, map[string]string{"epochs": "3"})
	}))

	fmt.Println(launch.Threads(context.Background(), 3, func(ctx context.Context, g *c10d.Group) error {
		weights := make([]float32, 2)
		metadata, err := checkpoint.Load(ctx, g, path, map[string]tensor.Tensor{"weights": tensor.Of(weights)})
		if g.Rank() == 2 {
			fmt.Println(weights, "after epoch", metadata["epochs"])
		}
		return err
	}))
	// Output:
	// <nil>
	// [0.5 -2] after epoch 3
	// <nil>
}
