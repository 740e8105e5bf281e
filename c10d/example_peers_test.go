package c10d_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func ExampleGroup_SendAsync() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		// With a blocking Send, every rank of the ring could wait for the next.
		send := g.SendAsync(ctx, tensor.Of([]int{10 * g.Rank()}), (g.Rank()+1)%g.Size(), 0)
		got := make([]int, 1)
		from, err := g.Recv(ctx, tensor.Of(got), c10d.AnySource, 0)
		return fmt.Sprint(got, " from ", from), errors.Join(err, send.Wait())
	})
	// Output:
	// rank 0: [20] from 2
	// rank 1: [0] from 0
	// rank 2: [10] from 1
}

func ExampleGroup_SendRecv() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		next, previous := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
		got := make([]int, 1)
		err := g.SendRecv(ctx, tensor.Of(got), previous, tensor.Of([]int{10 * g.Rank()}), next, 0)
		return got, err
	})
	// Output:
	// rank 0: [20]
	// rank 1: [0]
	// rank 2: [10]
}

// Ranks in a line swap a value with each neighbour, as in a halo exchange.
func ExampleWaitAll() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		row := []int{0, 1 + g.Rank(), 0}
		var works []*c10d.Work
		for _, side := range []int{-1, 1} {
			if peer := g.Rank() + side; peer >= 0 && peer < g.Size() {
				works = append(works,
					g.SendAsync(ctx, tensor.Of(row[1:2]), peer, 0),
					g.RecvAsync(ctx, tensor.Of(row[1+side:][:1]), peer, 0))
			}
		}
		return row, c10d.WaitAll(works...)
	})
	// Output:
	// rank 0: [0 1 2]
	// rank 1: [1 2 3]
	// rank 2: [2 3 0]
}

func ExampleGroup_Send() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		const tag = 7
		x := []int{g.Rank()}
		var err error
		switch g.Rank() {
		case 0:
			_, err = g.Recv(ctx, tensor.Of(x), 2, tag)
		case 2:
			err = g.Send(ctx, tensor.Of(x), 0, tag)
		}
		return x, err
	})
	// Output:
	// rank 0: [2]
	// rank 1: [1]
	// rank 2: [2]
}

// In a service, the followers wait for their next request in Recv, which no timeout limits.
func ExampleGroup_Recv() {
	const leader, tag, stop = 0, 0, -1
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		requests, request := []int{10, 20, stop}, []int{0}
		var answers []int
		for {
			if g.Rank() == leader {
				request[0], requests = requests[0], requests[1:]
				for follower := 1; follower < g.Size(); follower++ {
					if err := g.Send(ctx, tensor.Of(request), follower, tag); err != nil {
						return nil, err
					}
				}
			} else if _, err := g.Recv(ctx, tensor.Of(request), leader, tag); err != nil {
				return nil, err
			}
			if request[0] == stop {
				return answers, nil
			}
			if err := g.AllReduce(ctx, tensor.Of(request), c10d.Sum); err != nil {
				return nil, err
			}
			answers = append(answers, request[0])
		}
	})
	// Output:
	// rank 0: [30 60]
	// rank 1: [30 60]
	// rank 2: [30 60]
}

func ExampleGroup_Done() {
	onThreeRanks(func(ctx context.Context, world *c10d.Group) (any, error) {
		g, err := world.Split(ctx, 0, 0)
		if err != nil {
			return nil, err
		}
		if err := world.Barrier(ctx); err != nil {
			return nil, err
		}
		if g.Rank() == 2 {
			g.Abort(errors.New("the disk is full"))
		}
		<-g.Done()
		return strings.Contains(g.Err().Error(), "the disk is full"), nil
	})
	// Output:
	// rank 0: true
	// rank 1: true
	// rank 2: true
}

func ExampleGroup_Subgroup() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		if g.Rank() == 1 {
			return "takes no part", nil
		}
		ends, err := g.Subgroup(ctx, "ends", []int{0, 2})
		if err != nil {
			return nil, err
		}
		defer ends.Close()
		return fmt.Sprint("rank ", ends.Rank(), " of ", ends.Name()), ends.Barrier(ctx)
	})
	// Output:
	// rank 0: rank 0 of world/ends
	// rank 1: takes no part
	// rank 2: rank 1 of world/ends
}

func ExampleGroup_Split() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		half, err := g.Split(ctx, g.Rank()%2, -g.Rank())
		if err != nil {
			return nil, err
		}
		defer half.Close()
		return c10d.AllGatherValues(ctx, half, g.Rank())
	})
	// Output:
	// rank 0: [2 0]
	// rank 1: [1]
	// rank 2: [2 0]
}
