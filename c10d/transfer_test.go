package c10d_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

func TestReceiveEndsWhenTheBackendSaysSo(t *testing.T) {
	g, backend := mocked(t)
	x := floats(2)
	var done func(int, error)
	holdPost(backend, c10d.Call{Kind: c10d.KindRecv, Dst: x, Peer: c10d.AnySource, Tag: 7}, &done)
	work := g.RecvAsync(t.Context(), x, c10d.AnySource, 7)
	assertPending(t, work)
	assert.Equal(t, -1, work.Source())

	// A transfer neither holds up a collective nor takes a sequence number.
	backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindBarrier, Sequence: 1})
	require.NoError(t, g.Barrier(t.Context()))

	done(2, nil)
	require.NoError(t, work.Wait())
	assert.Equal(t, 2, work.Source())
}

func TestFailedTransferBreaksTheGroup(t *testing.T) {
	g, backend := mocked(t)
	var done func(int, error)
	holdPost(backend, anything, &done)
	backend.EXPECT().Close(failure)
	work := g.SendAsync(t.Context(), floats(1), 0, 0)
	done(0, errBoom)
	require.ErrorIs(t, work.Wait(), errBoom)
	assertBroken(t, g, errBoom)
}

func TestRefusedPostLeavesTheGroupUsable(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Post(anything, anything).Return(c10d.ErrUnavailable)
	backend.EXPECT().Run(anything, anything)
	from, err := g.Recv(t.Context(), floats(1), 0, 0)
	require.ErrorIs(t, err, c10d.ErrUnavailable)
	assert.Equal(t, -1, from)
	require.NoError(t, g.Barrier(t.Context()))
}

func TestCancelledTransferEndsOnlyOnceTheBackendHasLetGo(t *testing.T) {
	g, backend := mocked(t)
	var done func(int, error)
	holdPost(backend, anything, &done)
	closed := make(chan struct{})
	backend.EXPECT().Close(failure).Do(func(error) { close(closed) })

	ctx, cancel := context.WithCancel(t.Context())
	work := g.RecvAsync(ctx, floats(1), 2, 9)
	cancel()
	<-closed
	assertPending(t, work)
	done(2, nil)
	require.ErrorIs(t, work.Wait(), context.Canceled)
	assert.ErrorContains(t, work.Wait(), "waiting for rank 2 to send tag 9")
}

func TestBackendMayEndOneTransferWhileItHoldsUpThePostOfAnother(t *testing.T) {
	g, backend := mocked(t)
	var done func(int, error)
	holdPost(backend, anything, &done)
	first := g.RecvAsync(t.Context(), floats(1), 2, 0)
	backend.EXPECT().Post(anything, anything).DoAndReturn(func(_ c10d.Call, second func(int, error)) error {
		go done(2, nil)
		<-first.Done()
		go second(2, nil)
		return nil
	})
	require.NoError(t, c10d.WaitAll(first, g.RecvAsync(t.Context(), floats(1), 2, 1)))
}

func TestSendRecvEndsWithItsLaterHalf(t *testing.T) {
	g, backend := mocked(t)
	posted := make(chan func(int, error), 2)
	backend.EXPECT().Post(anything, anything).Times(2).DoAndReturn(func(_ c10d.Call, done func(int, error)) error {
		posted <- done
		return nil
	})
	backend.EXPECT().Close(failure)
	result := make(chan error)
	go func() { result <- g.SendRecv(t.Context(), floats(1), 0, floats(1), 2, 0) }()
	sent, received := <-posted, <-posted
	sent(2, nil)
	received(0, c10d.ErrPeerLost)
	err := <-result
	require.ErrorIs(t, err, c10d.ErrPeerLost)
	assert.Equal(t, "SendRecv", opError(t, err).Op)
}

// The send cannot be taken back, so the group cannot go on.
func TestSendRecvWhoseReceiveIsRefusedBreaksTheGroup(t *testing.T) {
	g, backend := mocked(t)
	var sent func(int, error)
	backend.EXPECT().Close(failure).Do(func(cause error) { go sent(2, cause) })
	backend.EXPECT().Post(anything, anything).Times(2).DoAndReturn(func(call c10d.Call, done func(int, error)) error {
		if call.Kind == c10d.KindRecv {
			return c10d.ErrUnavailable
		}
		sent = done
		return nil
	})
	require.ErrorIs(t, g.SendRecv(t.Context(), floats(1), 0, floats(1), 2, 0), c10d.ErrUnavailable)
	assert.Error(t, g.Barrier(t.Context()))
}

func TestBadTransfersNeverReachTheBackend(t *testing.T) {
	g, _ := mocked(t)
	x := floats(2)
	for message, err := range map[string]error{
		"dst overlaps src":             g.SendRecv(t.Context(), x, 0, must(x.Narrow(0, 1, 1)), 2, 0),
		"dst: tensor: the zero Tensor": g.SendRecv(t.Context(), tensor.Tensor{}, 0, x, 2, 0),
		"peer 4 is outside":            g.SendRecv(t.Context(), floats(1), 4, x, 2, 0),
		"would wait for itself":        g.SendRecv(t.Context(), floats(1), (g.Rank()+1)%3, x, g.Rank(), 0),
		"peer 3 is outside":            g.Send(t.Context(), floats(1), 3, 0),
		"peer -1 is outside":           g.Send(t.Context(), floats(1), c10d.AnySource, 0),
		"peer -2 is outside":           g.RecvAsync(t.Context(), floats(1), -2, 0).Wait(),
		"tag -1 is negative":           g.Send(t.Context(), floats(1), 0, -1),
		"use SendAsync":                g.Send(t.Context(), floats(1), g.Rank(), 0),
	} {
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, message)
	}
}

func TestTimeoutBoundsALongSendButNotAReceive(t *testing.T) {
	c10dtest.RunConfig(t, c10d.Config{Size: 1, Timeout: time.Second}, func(t testing.TB, g *c10d.Group) {
		other, err := g.Subgroup(t.Context(), "other", []int{0})
		require.NoError(t, err)
		another, err := g.Subgroup(t.Context(), "another", []int{0})
		require.NoError(t, err)
		receive := g.RecvAsync(t.Context(), floats(1), 0, 0)
		// Transfers move in order, so once this pair is done, the library is waiting for the receive.
		require.NoError(t, c10d.WaitAll(g.SendAsync(t.Context(), floats(1), 0, 1), g.RecvAsync(t.Context(), floats(1), 0, 1)))
		// Two timeouts in a row outlast any that the receive could have.
		require.ErrorIs(t, another.SendAsync(t.Context(), floats(1<<20), 0, 0).Wait(), context.DeadlineExceeded)
		require.ErrorIs(t, other.SendAsync(t.Context(), floats(1<<20), 0, 0).Wait(), context.DeadlineExceeded)

		require.NoError(t, g.SendAsync(t.Context(), floats(1), 0, 0).Wait())
		require.NoError(t, receive.Wait())
	})
}
