package scenario

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// Race ends the contexts of receives at about the time that their messages arrive. Each
// rank sends numbered messages to the next, from a goroutine for each tag.
type Race struct {
	Seed      uint64
	Tags      []int
	Messages  int // for each tag
	AnySource bool
}

// Run is collective. It fails t if a message is lost, repeated or out of order, or
// if a withdrawn receive has written to its tensor. It returns any other error of a call.
func (r Race) Run(ctx context.Context, t testing.TB, g *c10d.Group) error {
	var lanes errgroup.Group
	for i, tag := range r.Tags {
		// These fit in one frame, take several, and wait for their receive.
		length := []int{1, 12_000, 70_000}[(r.Seed+uint64(i))%3]
		random := func(side int) *rand.Rand {
			return rand.New(rand.NewPCG(r.Seed, uint64((g.Rank()*len(r.Tags)+i)*2+side)))
		}
		lanes.Go(func() error { return r.send(ctx, g, random(0), tag, length) })
		lanes.Go(func() error { return r.receive(ctx, t, g, random(1), tag, length) })
	}
	return lanes.Wait()
}

// moment is of the order of the interval at which contexts are checked.
func moment(rng *rand.Rand) time.Duration { return time.Duration(rng.Int64N(int64(timeouts.Tick))) }

func (r Race) send(ctx context.Context, g *c10d.Group, rng *rand.Rand, tag, length int) error {
	for number := range int32(r.Messages) {
		time.Sleep(3 * moment(rng))
		if err := g.Send(ctx, tensor.Of(slices.Repeat([]int32{number + 1}, length)), (g.Rank()+1)%g.Size(), tag); err != nil {
			return err
		}
	}
	return nil
}

func (r Race) receive(ctx context.Context, t testing.TB, g *c10d.Group, rng *rand.Rand, tag, length int) error {
	previous, x := (g.Rank()+g.Size()-1)%g.Size(), make([]int32, length)
	for received := int32(0); int(received) < r.Messages; {
		peer := previous
		if r.AnySource && rng.IntN(2) == 0 {
			peer = c10d.AnySource
		}
		from, err := receiveImpatiently(ctx, g, rng, tensor.Of(x), peer, tag)
		ended := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
		switch {
		case err == nil:
			received++
			assert.Equal(t, previous, from, "the sender")
		case !ended || ctx.Err() != nil || g.Err() != nil:
			return err
		}
		if wrong := slices.IndexFunc(x, func(each int32) bool { return each != received }); wrong >= 0 {
			t.Errorf("%+v: after %d messages with tag %d, element %d is %d; the last receive returned %v", r, received, tag, wrong, x[wrong], err)
			return errors.New("a receive has a wrong result")
		}
	}
	return nil
}

func receiveImpatiently(ctx context.Context, g *c10d.Group, rng *rand.Rand, x tensor.Tensor, peer, tag int) (from int, err error) {
	cancelAfter, timeout := moment(rng), time.Hour
	if rng.IntN(8) == 0 {
		cancelAfter, timeout = timeout, cancelAfter
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer time.AfterFunc(cancelAfter, cancel).Stop()
	if rng.IntN(2) == 0 {
		return g.Recv(ctx, x, peer, tag)
	}
	work := g.RecvAsync(ctx, x, peer, tag)
	err = work.Wait()
	return work.Source(), err
}
