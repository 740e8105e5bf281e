package c10dtest

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// allocated uses memory that peers may reach directly, and reads it after its group has ended.
func allocated(m *member) {
	const n = 30_000
	g := m.subgroup(m.Group, "alloc", span(0, m.Size()))
	x, err := g.Alloc(m.ctx, m.device, tensor.Of([]int{}).DType(), n)
	require.NoError(m, err)
	expect := func(value int) {
		m.Helper()
		got := make([]int, n)
		require.NoError(m, tensor.Copy(tensor.Of(got), x))
		require.Equal(m, -1, slices.IndexFunc(got, func(each int) bool { return each != value }), "the first that is not %d", value)
	}
	expect(0)

	require.NoError(m, tensor.Copy(x, tensor.Of(slices.Repeat([]int{m.Rank() + 1}, n))))
	require.NoError(m, g.AllReduce(m.ctx, x, c10d.Sum))
	total := sum(span(1, m.Size()+1))
	expect(total)
	m.leave(g)
	expect(total)

	require.NoError(m, x.Free())
	require.ErrorIs(m, m.AllReduce(m.ctx, x, c10d.Sum), c10d.ErrInvalid)
}
