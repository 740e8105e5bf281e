package c10dtest

import (
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func (s Suite) transferCases() []testCase {
	cases := []testCase{
		{"transfers/dtypes-and-views", 1, sendEveryDType},
		{"transfers/blocking", 2, blockingRelay},
		{"transfers/order", 1, sendsKeepTheirOrder},
		{"transfers/without-wait", 2, finishWithoutWait},
		{"transfers/beside-collectives", 2, receiveBesideCollectives},
		{"transfers/ring", 2, longRing},
		{"transfers/send-recv", 1, shiftAround},
		{"transfers/values", 2, s.valuesKeepTheirOrder},
		{"transfers/values-from-many", 2, s.valuesFromMany},
	}
	if !s.NoTags {
		cases = append(cases, testCase{"transfers/tags", 1, tagsSelect}, testCase{"transfers/any-source", 2, anySource})
	}
	return cases
}

// passOn sends n elements to the next rank of g, and checks those from the previous one.
func (m *member) passOn(g *c10d.Group, dtype tensor.DType, n int, out, in scenario.Layout) {
	m.Helper()
	previous := (g.Rank() + g.Size() - 1) % g.Size()
	ours := scenario.Noise(dtype, n, uint64(g.Rank()))
	src, dst := m.buffer(dtype, out, ours), m.buffer(dtype, in, ours)
	if g.Size() == 1 {
		dst.Write(m, scenario.Noise(dtype, n, 1))
	}
	send := g.SendAsync(m.ctx, src.Tensor, (g.Rank()+1)%g.Size(), 0)
	from, err := g.Recv(m.ctx, dst.Tensor, previous, 0)
	require.NoError(m, err)
	require.Equal(m, previous, from)
	require.NoError(m, send.Wait())
	src.Expect(m, ours, "Send")
	dst.Expect(m, scenario.Noise(dtype, n, uint64(previous)), "Recv")
}

func sendEveryDType(m *member) {
	for i, dtype := range scenario.DTypes {
		m.passOn(m.Group, dtype, []int{0, 1, 42}[i%3], scenario.Contiguous, scenario.Contiguous)
		m.passOn(m.Group, dtype, 30, m.layout(i), m.layout(i/4))
	}
	m.passOn(m.Group, tensor.Float64, 300_006, m.layout(0), m.layout(2))
}

// longRing sends more than any backend buffers. Three ranks make a ring, and spare the memory of more.
func longRing(m *member) {
	ranks := span(0, min(m.Size(), 3))
	if m.Rank() < len(ranks) {
		g := m.subgroup(m.Group, "ring", ranks)
		m.passOn(g, tensor.Int64, 64<<20/8, scenario.Contiguous, scenario.Contiguous)
		m.leave(g)
	}
}

// shiftAround gives each rank its own length, so that the two halves of a call differ.
func shiftAround(m *member) {
	for i, n := range []int{0, 3, 1000, 30_000, 700_002} {
		message := func(rank int) []byte { return scenario.Noise(tensor.Int32, n+6*rank, uint64(rank)) }
		src := m.buffer(tensor.Int32, scenario.Contiguous, message(m.Rank()))
		dst := m.buffer(tensor.Int32, m.layout(i), make([]byte, len(message(m.previous()))))
		require.NoError(m, m.SendRecv(m.ctx, dst.Tensor, m.previous(), src.Tensor, m.next(), 0))
		src.Expect(m, message(m.Rank()), "src")
		dst.Expect(m, message(m.previous()), "dst")
	}
}

func blockingRelay(m *member) {
	baton := m.ints(-1)
	receive := func() {
		from, err := m.Recv(m.ctx, baton.Tensor, m.previous(), 0)
		require.NoError(m, err)
		require.Equal(m, m.previous(), from)
		m.expectInts(baton, m.previous())
	}
	if m.Rank() != 0 {
		receive()
	}
	ours := m.ints(m.Rank())
	require.NoError(m, m.Send(m.ctx, ours.Tensor, m.next(), 0))
	ours.Write(m, scenario.Bytes([]int{-2})) // the call has let go of it
	if m.Rank() == 0 {
		receive()
	}
}

// sendsKeepTheirOrder mixes lengths, so that a short message could overtake a long one.
func sendsKeepTheirOrder(m *member) {
	message := func(i int) []byte { return scenario.Noise(tensor.Int32, []int{40_000, 1, 1, 300}[i%4], uint64(i)) }
	var works []*c10d.Work
	var received []*scenario.Buffer
	for i := range 16 {
		works = append(works, m.SendAsync(m.ctx, m.buffer(tensor.Int32, scenario.Contiguous, message(i)).Tensor, m.next(), 0))
	}
	for i := range 16 {
		received = append(received, m.buffer(tensor.Int32, scenario.Contiguous, make([]byte, len(message(i)))))
		works = append(works, m.RecvAsync(m.ctx, received[i].Tensor, m.previous(), 0))
	}
	for _, work := range works {
		require.NoError(m, work.Wait())
	}
	for i, b := range received {
		b.Expect(m, message(i), i)
	}
}

func tagsSelect(m *member) {
	tags := []int{0, 7, 1<<31 - 1, 40_000}
	var sends []*c10d.Work
	for _, tag := range tags {
		sends = append(sends, m.SendAsync(m.ctx, m.ints(tag, m.Rank()).Tensor, m.next(), tag))
	}
	for i := range tags {
		tag, got := tags[len(tags)-1-i], m.ints(-1, -1)
		_, err := m.Recv(m.ctx, got.Tensor, m.previous(), tag)
		require.NoError(m, err)
		m.expectInts(got, tag, m.previous())
	}
	for _, send := range sends {
		require.NoError(m, send.Wait())
	}
}

func anySource(m *member) {
	const tag, rounds = 5, 2
	if m.Rank() != 0 {
		for round := range rounds {
			require.NoError(m, m.Send(m.ctx, m.ints(m.Rank(), round).Tensor, 0, tag))
		}
		return
	}
	heard := make([]int, m.Size())
	for range rounds * m.last() {
		got := m.ints(-1, -1)
		from, err := m.Recv(m.ctx, got.Tensor, c10d.AnySource, tag)
		require.NoError(m, err)
		require.Contains(m, span(1, m.Size()), from)
		m.expectInts(got, from, heard[from])
		heard[from]++
	}
}

func finishWithoutWait(m *member) {
	got := m.ints(-1)
	receive := m.RecvAsync(m.ctx, got.Tensor, m.previous(), 0)
	send := m.SendAsync(m.ctx, m.ints(m.Rank()).Tensor, m.next(), 0)
	<-receive.Done()
	<-send.Done()
	require.Equal(m, m.previous(), receive.Source())
	m.expectInts(got, m.previous())
	require.NoError(m, send.Wait())
}

// receiveBesideCollectives has each wait for the other: first a receive, then a collective.
func receiveBesideCollectives(m *member) {
	got := m.ints(-1)
	receive := m.RecvAsync(m.ctx, got.Tensor, m.previous(), 0)
	m.check(scenario.Scenario{Kind: c10d.KindAllReduce, DType: tensor.Int32, Len: 5000})
	m.expectPending(receive)
	m.barrier()

	var barrier *c10d.Work
	if m.Rank() == 0 {
		barrier = m.BarrierAsync(m.ctx)
	}
	require.NoError(m, m.Send(m.ctx, m.ints(m.Rank()).Tensor, m.next(), 0))
	require.NoError(m, receive.Wait())
	m.expectInts(got, m.previous())
	if m.Rank() != 0 {
		barrier = m.BarrierAsync(m.ctx)
	}
	require.NoError(m, barrier.Wait())
}
