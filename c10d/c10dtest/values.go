package c10dtest

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// valueLengths lie on both sides of the limits of one message, and of a send that does not wait.
func (s Suite) valueLengths(m *member) []int {
	if s.NoTags && m.Backend() != "nccl" {
		return []int{0, 1, 100} // a longer value needs a tag of its own
	}
	return []int{0, 300_001, 1, 144, 145, 5000, 2}
}

func (s Suite) valuesKeepTheirOrder(m *member) {
	s.passValuesAround(m, func() (string, int, error) { return c10d.RecvValue[string](m.ctx, m.Group, m.previous(), 0) })
}

// cancelRecvValue ends each receive's context as early as lets it succeed, which is between the parts of a long value.
func (s Suite) cancelRecvValue(m *member) {
	_, _, err := c10d.RecvValue[string](scenario.EndingAfter(m.ctx, 1), m.Group, m.previous(), 0)
	m.expectWithdrawn(err, context.Canceled)
	m.barrier()
	s.passValuesAround(m, func() (string, int, error) {
		for checks := 1; ; checks++ {
			v, source, err := c10d.RecvValue[string](scenario.EndingAfter(m.ctx, checks), m.Group, m.previous(), 0)
			if !errors.Is(err, context.Canceled) || m.Err() != nil || m.ctx.Err() != nil {
				return v, source, err
			}
		}
	})
}

// passValuesAround sends a value of each length to the next rank, and expects those of the previous one in order.
func (s Suite) passValuesAround(m *member, recv func() (v string, source int, err error)) {
	text := func(length, rank int) string { return string(scenario.Noise(tensor.Uint8, length, uint64(rank))) }
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		for _, n := range s.valueLengths(m) {
			assert.NoError(m, c10d.SendValue(m.ctx, m.Group, text(n, m.Rank()), m.next(), 0))
		}
	})
	for _, n := range s.valueLengths(m) {
		got, source, err := recv()
		if !assert.NoError(m, err) {
			return
		}
		assert.Equal(m, m.previous(), source)
		assert.True(m, got == text(n, source), "the value of %d bytes", n)
	}
}

// valuesFromMany has several goroutines on every rank use one tag. Each value must arrive once, and whole.
func (s Suite) valuesFromMany(m *member) {
	type message struct {
		Rank, Goroutine, Number int
		Data                    []byte
	}
	const goroutines = 3
	lengths := s.valueLengths(m)
	data := func(v message) []byte {
		return scenario.Noise(tensor.Uint8, lengths[v.Number], uint64(v.Rank*goroutines+v.Goroutine))
	}
	send := func(goroutine int) {
		for number := range lengths {
			v := message{Rank: m.Rank(), Goroutine: goroutine, Number: number}
			v.Data = data(v)
			assert.NoError(m, c10d.SendValue(m.ctx, m.Group, v, 0, 0))
		}
	}
	var seen sync.Map
	receive := func(int) {
		last := map[[2]int]int{}
		for i := range (m.Size() - 1) * len(lengths) {
			from := c10d.AnySource
			if s.NoTags {
				from = 1 + i%(m.Size()-1)
			}
			v, source, err := c10d.RecvValue[message](m.ctx, m.Group, from, 0)
			if !assert.NoError(m, err) {
				return
			}
			assert.Equal(m, v.Rank, source)
			assert.True(m, bytes.Equal(data(v), v.Data), "the data of value %d from rank %d", v.Number, source)
			_, twice := seen.LoadOrStore([3]int{v.Rank, v.Goroutine, v.Number}, true)
			assert.False(m, twice, "value %d from rank %d came twice", v.Number, source)
			assert.GreaterOrEqual(m, v.Number, last[[2]int{v.Rank, v.Goroutine}], "the order of one goroutine's values")
			last[[2]int{v.Rank, v.Goroutine}] = v.Number
		}
	}
	work := send
	if m.Rank() == 0 {
		work = receive
	}
	var all sync.WaitGroup
	for goroutine := range goroutines {
		all.Go(func() { work(goroutine) })
	}
	all.Wait()
}
