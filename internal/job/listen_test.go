package job

import (
	"context"
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAHostNameOnLoopbackWidensTheListener(t *testing.T) {
	lookup := func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if host == "routed" {
			return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
		}
		return []netip.Addr{netip.MustParseAddr("127.0.1.1")}, nil
	}
	for host, want := range map[string]bool{
		"node0": true, "node0.cluster": true,
		"routed": false, "127.0.1.1": false, "::1": false, "LOCALHOST": false, "localhost.localdomain": false,
	} {
		assert.Equal(t, want, isOwnNameOnLoopback(t.Context(), host, lookup), host)
	}
}

func TestANameThatDNSLearnsLateIsAwaited(t *testing.T) {
	known := false
	lookup := func(context.Context, string, string) ([]netip.Addr, error) {
		if !known {
			known = true
			return nil, errors.New("no such host")
		}
		return []netip.Addr{netip.MustParseAddr("127.0.1.1")}, nil
	}
	assert.True(t, isOwnNameOnLoopback(t.Context(), "node0", lookup))
}
