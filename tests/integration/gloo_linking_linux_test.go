//go:build backends

package integration_test

import (
	"context"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
)

var glooAddressKey = regexp.MustCompile(`/control/\d+$`)

// unconnectingStore holds its rank between giving its Gloo address and reading its peer's.
type unconnectingStore struct {
	store.Store
	released chan struct{}
}

func (s unconnectingStore) Get(ctx context.Context, key string) ([]byte, error) {
	if glooAddressKey.MatchString(key) {
		<-s.released
	}
	return s.Store.Get(ctx, key)
}

// Only the rank that listens waits inside Gloo, and random ports decide which one that is.
func TestDeadlineEndsGloosWaitForAConnection(t *testing.T) {
	need(t, glooError(), "")
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	var ranks sync.WaitGroup
	for range 12 {
		shared, released := store.NewMemory(), make(chan struct{})
		join := func(rank int, s store.Store) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := c10d.Init(ctx, c10d.Config{Backend: "gloo", Store: s, Rank: rank, Size: 2, Timeout: testTimeout})
			assert.ErrorIs(t, err, context.DeadlineExceeded, "rank %d", rank)
		}
		ranks.Go(func() { join(1, unconnectingStore{shared, released}) })
		ranks.Go(func() {
			defer close(released)
			join(0, shared)
		})
	}
	ranks.Wait()
}
