// Ranks plays the scene that its argument names, on three ranks.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
)

func main() { launch.Main(3, play) }

func play(ctx context.Context, g *c10d.Group) error {
	if err := g.Barrier(ctx); err != nil {
		return err
	}
	switch scene, isLast := os.Args[1], g.Rank() == g.Size()-1; {
	case scene == "talk":
		input, err := io.ReadAll(os.Stdin)
		fmt.Printf("%d of %d read %q", g.Rank(), g.Size(), input)
		fmt.Fprintln(os.Stderr, "done")
		return err
	case scene == "wait":
		fmt.Println("pid", os.Getpid())
		<-ctx.Done()
		fmt.Println("saved")
		return nil
	case scene == "busy":
		fmt.Println("pid", os.Getpid())
		for {
			if err := g.Barrier(ctx); err != nil {
				<-ctx.Done() // however late this rank's signal is
				return err
			}
			time.Sleep(time.Millisecond)
		}
	case scene == "error" && isLast:
		return errors.New("disk full")
	case scene == "panic" && isLast:
		panic("bad index")
	case scene == "exit" && isLast:
		os.Exit(7)
	case scene == "kill" && isLast:
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	return g.Barrier(ctx)
}
