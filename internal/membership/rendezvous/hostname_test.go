package rendezvous

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pretend makes this machine HEAD, on which names resolve to address after some failures.
func pretend(t *testing.T, address string, failures int) {
	realResolve, realName := lookupIP, ownName
	t.Cleanup(func() { lookupIP, ownName = realResolve, realName })
	ownName = func() (string, error) { return "HEAD", nil }
	lookupIP = func(context.Context, string) ([]net.IPAddr, error) {
		if failures--; failures >= 0 {
			return nil, errors.New("no such host")
		}
		return []net.IPAddr{{IP: net.ParseIP(address)}}, nil
	}
}

func TestOnlyAMachinesNameOnLoopbackWidensTheListener(t *testing.T) {
	for _, c := range []struct {
		host, resolves string
		clients        Clients
		want           string
	}{
		{"head", "127.0.1.1", MaybeRemoteClients, ""},
		{"head.example", "127.0.1.1", MaybeRemoteClients, ""},
		{"head", "127.0.1.1", LocalClients, "127.0.1.1"},
		{"head", "192.0.2.1", RemoteClients, "192.0.2.1"},
		{"alias", "127.0.1.1", MaybeRemoteClients, "127.0.1.1"},
		{"alias", "127.0.1.1", RemoteClients, ""},
		{"127.0.1.1", "127.0.1.1", RemoteClients, "127.0.1.1"},
		{"::1", "::1", RemoteClients, "::1"},
		{"LOCALHOST", "127.0.0.1", RemoteClients, "127.0.0.1"},
		{"localhost.localdomain", "127.0.0.1", RemoteClients, "127.0.0.1"},
	} {
		pretend(t, c.resolves, 0)
		got, err := bindAddresses(t.Context(), c.host, c.clients)
		require.NoError(t, err)
		assert.Equal(t, []string{c.want}, got, "%+v", c)
	}
}

func TestANameThatDNSLearnsLateIsAwaited(t *testing.T) {
	pretend(t, "192.0.2.1", 1)
	got, err := bindAddresses(t.Context(), "node0", RemoteClients)
	require.NoError(t, err)
	assert.Equal(t, []string{"192.0.2.1"}, got)
}
