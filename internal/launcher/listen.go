package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/rendezvous"
)

const (
	loopback    = "127.0.0.1"
	defaultPort = 29500
)

// serveStore binds the port and keeps it, so that no other job can take it in between.
func serveStore(ctx context.Context, spec Spec) (_ *store.Server, port int, _ error) {
	host := spec.MasterAddr
	if spec.Nodes > 1 {
		resolving, cancel := context.WithTimeout(ctx, spec.NodeTimeout)
		defer cancel()
		// Listen reports a name that does not resolve.
		if hosts, _ := rendezvous.BindAddresses(resolving, host, rendezvous.RemoteClients); slices.Contains(hosts, "") {
			host = ""
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(spec.MasterPort)))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, 0, fmt.Errorf("serve the store: %w; choose another --master-port, or give each node its --node-rank", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, 0, fmt.Errorf("serve the store: %w; this is node 0, so --master-addr must be one of its addresses", err)
	case err != nil:
		return nil, 0, fmt.Errorf("serve the store at --master-addr %s: %w", spec.MasterAddr, err)
	}
	return store.Serve(listener, store.WithToken(spec.token)), listener.Addr().(*net.TCPAddr).Port, nil
}
