//go:build backends

package integration_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

var glooAddressKey = regexp.MustCompile(`/control/\d+$`)

// addressHook lets a test hold up or replace its rank's reading of a peer's Gloo address.
type addressHook struct {
	store.Store
	read func(ctx context.Context, key string) ([]byte, error)
}

func (s addressHook) Get(ctx context.Context, key string) ([]byte, error) {
	if glooAddressKey.MatchString(key) {
		return s.read(ctx, key)
	}
	return s.Store.Get(ctx, key)
}

func needGlooOnLoopback(t *testing.T) {
	proctest.Need(t, glooError(), "")
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
}

// onManyPairs runs enough groups at once that each rank both listens and connects in some, which
// random ports decide.
func onManyPairs(t *testing.T, pair func(shared store.Store, ranks *sync.WaitGroup)) {
	needGlooOnLoopback(t)
	var ranks sync.WaitGroup
	for range 12 {
		pair(store.NewMemory(), &ranks)
	}
	ranks.Wait()
}

func joinPair(t *testing.T, rank int, s store.Store, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	g, err := c10d.Init(ctx, c10d.Config{Backend: "gloo", Store: s, Rank: rank, Size: 2, Timeout: testTimeout})
	if err != nil {
		return err
	}
	return g.Close()
}

func TestDeadlineEndsGloosWaitForAConnection(t *testing.T) {
	onManyPairs(t, func(shared store.Store, ranks *sync.WaitGroup) {
		released := make(chan struct{})
		held := addressHook{shared, func(ctx context.Context, key string) ([]byte, error) {
			<-released
			return shared.Get(ctx, key)
		}}
		ranks.Go(func() { assert.ErrorIs(t, joinPair(t, 1, held, time.Second), context.DeadlineExceeded) })
		ranks.Go(func() {
			defer close(released)
			assert.ErrorIs(t, joinPair(t, 0, shared, time.Second), context.DeadlineExceeded)
		})
	})
}

func TestGlooSurvivesAPeerThatConnectsAfterTheDeadline(t *testing.T) {
	onManyPairs(t, func(shared store.Store, ranks *sync.WaitGroup) {
		released := make(chan struct{})
		late := addressHook{shared, func(ctx context.Context, key string) ([]byte, error) {
			address, err := shared.Get(ctx, key)
			<-released
			return address, err
		}}
		ranks.Go(func() { assert.Error(t, joinPair(t, 1, late, 2*time.Second)) })
		ranks.Go(func() {
			defer close(released)
			assert.ErrorIs(t, joinPair(t, 0, shared, time.Second), context.DeadlineExceeded)
		})
	})
}

// fullListener has no room in its backlog, so the kernel drops the SYNs that come to it.
func fullListener(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	raw, err := listener.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, unix.Listen(int(fd), 0)) }))
	filler, err := net.Dial("tcp4", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = filler.Close() })
	return listener
}

// redirect gives Gloo the listener's port as its peer's. The addresses of every generation contain
// a sockaddr_in, in which the port comes right before the IP address.
func redirect(s store.Store, listener net.Listener) store.Store {
	to := listener.Addr().(*net.TCPAddr)
	return addressHook{s, func(ctx context.Context, key string) ([]byte, error) {
		address, err := s.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		address = slices.Clone(address)
		binary.BigEndian.PutUint16(address[bytes.LastIndex(address, to.IP.To4())-2:], uint16(to.Port))
		return address, nil
	}}
}

func TestGlooSurvivesAConnectionAttemptThatEndsAfterTheDeadline(t *testing.T) {
	const retransmission = 3 * time.Second // of a SYN that was sent less than 3 seconds ago, at most
	for name, answer := range map[string]func(*net.TCPListener) error{
		"refused": (*net.TCPListener).Close,
		"accepted": func(listener *net.TCPListener) error {
			filler, err := listener.Accept()
			if err != nil {
				return err
			}
			return filler.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onManyPairs(t, func(shared store.Store, ranks *sync.WaitGroup) {
				for rank := range 2 {
					listener := fullListener(t)
					redirected := redirect(shared, listener)
					ranks.Go(func() {
						assert.ErrorIs(t, joinPair(t, rank, redirected, time.Second), context.DeadlineExceeded)
						assert.NoError(t, answer(listener))
						time.Sleep(retransmission)
					})
				}
			})
		})
	}
}

// The Gloo of PyTorch 1.13 publishes only a socket address for each peer. Later ones add a host name.
func TestGlooNamesThePyTorchWhoseHandshakeItUses(t *testing.T) {
	needGlooOnLoopback(t)
	const bareAddressBytes = 136
	shared, handshake := store.NewMemory(), "2.14"
	watched := addressHook{shared, func(ctx context.Context, key string) ([]byte, error) {
		address, err := shared.Get(ctx, key)
		if len(address) == bareAddressBytes {
			handshake = "1.13"
		}
		return address, err
	}}
	var peer sync.WaitGroup
	peer.Go(func() { assert.NoError(t, joinPair(t, 1, shared, testTimeout)) })
	assert.NoError(t, joinPair(t, 0, watched, testTimeout))
	peer.Wait()

	assert.Contains(t, glooDetail(), "PyTorch "+handshake)

	other := map[string]string{"1.13": "2.14", "2.14": "1.13"}[handshake]
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := c10d.Init(ctx, c10d.Config{PyTorch: other, Store: store.NewMemory(), Size: 2})
	require.ErrorIs(t, err, c10d.ErrUnavailable)
	assert.ErrorContains(t, err, "cannot talk to")
}

func glooDetail() string {
	infos := c10d.Backends()
	return infos[slices.IndexFunc(infos, func(info c10d.BackendInfo) bool { return info.Name == "gloo" })].Detail
}

func TestSendOfAPyTorchGroupWaitsForItsTimeout(t *testing.T) {
	needGlooOnLoopback(t)
	_, version, _ := strings.Cut(glooDetail(), "PyTorch ")
	const timeout = time.Second
	shared := store.NewMemory()
	var groups [2]*c10d.Group
	var ranks errgroup.Group
	for rank := range groups {
		ranks.Go(func() (err error) {
			groups[rank], err = c10d.Init(t.Context(), c10d.Config{PyTorch: version, Store: shared, Rank: rank, Size: 2, Timeout: timeout})
			return err
		})
	}
	require.NoError(t, ranks.Wait())
	for _, g := range groups {
		defer g.Close()
	}
	start := time.Now()
	require.ErrorIs(t, groups[0].Send(t.Context(), tensor.Of([]float32{1}), 1, 0), context.DeadlineExceeded)
	assert.GreaterOrEqual(t, time.Since(start), timeout)
}
