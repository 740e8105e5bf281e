// Faulty trains for three steps on three ranks, and in the fourth goes wrong as its argument says.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func main() { launch.Main(3, train) }

func floats(n int) tensor.Tensor { return tensor.Of(make([]float32, n)) }

func train(ctx context.Context, g *c10d.Group) error {
	for range 3 {
		if err := errors.Join(g.AllReduce(ctx, floats(4), c10d.Sum), g.Broadcast(ctx, floats(2), 0)); err != nil {
			return err
		}
	}
	fault := os.Args[1]
	if g.Rank() == 2 {
		return misbehave(ctx, g, fault)
	}
	if fault == "late" || fault == "absent" || fault == "stuck" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
	}
	fmt.Println("pid", os.Getpid())
	return g.AllReduce(ctx, floats(4), c10d.Sum)
}

func misbehave(ctx context.Context, g *c10d.Group, fault string) error {
	switch fault {
	case "mismatch":
		return g.AllReduce(ctx, floats(5), c10d.Sum)
	case "skip":
		return g.Broadcast(ctx, floats(2), 0)
	case "late":
		awaitRecords(2)
	case "absent":
		awaitRecords(2)
		return nil
	case "stuck":
		awaitRecords(3) // its own, which the launcher's SIGTERM brings about
		os.Exit(1)
	case "kill":
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "hang":
		fmt.Println("pid", os.Getpid())
		_, err := g.Recv(ctx, floats(1), 0, 7)
		return err
	}
	return g.AllReduce(ctx, floats(4), c10d.Sum)
}

func awaitRecords(n int) {
	for {
		if files, _ := filepath.Glob(os.Getenv("C10D_TRACE_DIR") + "/*.json"); len(files) >= n {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}
