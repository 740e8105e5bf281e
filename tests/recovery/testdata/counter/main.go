// Counter is an elastic job that counts until the file "stop" exists, and fails once "fail" does.
// While "busy" exists, rank 1 stays in its step.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/tensor"
)

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

func main() {
	sum := []int64{0}
	state := &elastic.State{Tensors: func() (map[string]tensor.Tensor, error) { return map[string]tensor.Tensor{"sum": tensor.Of(sum)}, nil }}
	err := elastic.Run(context.Background(), elastic.Config{Silence: time.Second}, state, func(ctx context.Context, g *elastic.Generation) error {
		pids, err := c10d.AllGatherValues(ctx, g.Group, os.Getpid())
		if err != nil {
			return err
		}
		fmt.Printf("from step %d, the processes are %v\n", state.Step, pids)
		for ; ; state.Step++ {
			if err := g.CheckMembers(ctx); err != nil {
				return err
			}
			if g.Rank() == 1 && exists("fail") {
				return errors.New("out of cheese")
			}
			if g.Rank() == 1 && exists("busy") {
				for fmt.Println("busy"); exists("busy"); {
					time.Sleep(10 * time.Millisecond)
				}
			}
			stop := []bool{exists("stop")}
			if err := g.AllReduce(ctx, tensor.Of(stop), c10d.Max); err != nil {
				return err
			} else if stop[0] {
				fmt.Println("each step once:", sum[0] == state.Step*(state.Step+1)/2)
				return nil
			}
			sum[0] += state.Step + 1
			time.Sleep(time.Millisecond)
		}
	})
	if err == nil && exists("fail afterwards") {
		err = errors.New("cannot publish")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}
