package c10dtest

import (
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// multiForms gives each rank two tensors, which act as two members of a group twice as large.
func multiForms(m *member) {
	const locals = 2
	members := span(0, locals*m.Size())
	// each makes a tensor for each of this rank's members, and a check of what they hold later.
	each := func(before, after func(number int) []int) ([]tensor.Tensor, func(error)) {
		var ts []tensor.Tensor
		var buffers []*scenario.Buffer
		ours := members[locals*m.Rank():][:locals]
		for i, number := range ours {
			buffers = append(buffers, m.ints(before(number)...))
			ts = append(ts, buffers[i].Tensor)
		}
		return ts, func(err error) {
			m.Helper()
			require.NoError(m, err)
			for i, number := range ours {
				m.expectInts(buffers[i], after(number)...)
			}
		}
	}
	own := func(number int) []int { return []int{number} }
	all := func(values ...int) func(int) []int { return func(int) []int { return values } }
	final := len(members) - 1

	ts, check := each(own, all(final))
	check(m.BroadcastMulti(m.ctx, ts, m.last(), locals-1))

	ts, check = each(own, all(sum(members)))
	check(m.AllReduceMultiAsync(m.ctx, ts, c10d.Sum).Wait())

	ts, check = each(own, func(number int) []int {
		if number == final {
			return []int{sum(members)}
		}
		return own(number)
	})
	check(m.ReduceMulti(m.ctx, ts, c10d.Sum, m.last(), locals-1))

	src, unchanged := each(own, own)
	ts, check = each(all(make([]int, len(members))...), all(members...))
	check(m.AllGatherMulti(m.ctx, ts, src))
	unchanged(nil)

	src, unchanged = each(all(members...), all(members...))
	ts, check = each(all(-1), func(number int) []int { return []int{number * len(members)} })
	check(m.ReduceScatterMulti(m.ctx, ts, src, c10d.Sum))
	unchanged(nil)
}
