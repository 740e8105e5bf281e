package c10dtest

import (
	"bytes"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// valueLengths lie on both sides of the limits of one message, and of a send that does not wait.
var valueLengths = []int{0, 300_001, 1, 144, 145, 5000, 2}

func (s Suite) valuesKeepTheirOrder(m *member) {
	lengths := valueLengths
	if s.NoTags && m.Backend() != "nccl" {
		lengths = []int{0, 144, 1} // a longer value needs a tag of its own
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		for _, n := range lengths {
			assert.NoError(m, c10d.SendValue(m.ctx, m.Group, string(scenario.Noise(tensor.Uint8, n, uint64(m.Rank()))), m.next(), 0))
		}
	})
	for _, n := range lengths {
		got, source, err := c10d.RecvValue[string](m.ctx, m.Group, m.previous(), 0)
		require.NoError(m, err)
		require.Equal(m, m.previous(), source)
		require.True(m, got == string(scenario.Noise(tensor.Uint8, n, uint64(source))), "the value of %d bytes", n)
	}
}

// valuesFromMany has several goroutines on every rank use one tag. Each value must arrive once, and whole.
func valuesFromMany(m *member) {
	type message struct {
		Rank, Goroutine, Number int
		Data                    []byte
	}
	const goroutines, tag = 3, 7
	data := func(v message) []byte {
		return scenario.Noise(tensor.Uint8, valueLengths[v.Number], uint64(v.Rank*goroutines+v.Goroutine))
	}
	send := func(goroutine int) {
		for number := range valueLengths {
			v := message{Rank: m.Rank(), Goroutine: goroutine, Number: number}
			v.Data = data(v)
			assert.NoError(m, c10d.SendValue(m.ctx, m.Group, v, 0, tag))
		}
	}
	var seen sync.Map
	receive := func(int) {
		last := map[[2]int]int{}
		for range (m.Size() - 1) * len(valueLengths) {
			v, source, err := c10d.RecvValue[message](m.ctx, m.Group, c10d.AnySource, tag)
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
