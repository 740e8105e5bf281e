package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/goc10d/goc10d/internal/rendezvous"
	"github.com/goc10d/goc10d/internal/tcpstore"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const loopback = "127.0.0.1"

// serveStore returns nil unless this is node 0. It binds the port and keeps it, so that no other
// job can take it in between. It fills in that port, and makes a node without a rank node 0 if it can serve.
func serveStore(ctx context.Context, spec *Spec, options tcpstore.Options) (*tcpstore.Server, error) {
	isOptional := spec.NodeRank == anyNodeRank && spec.isHost == nil
	isTold := spec.NodeRank == anyNodeRank && spec.isHost != nil && *spec.isHost
	if spec.NodeRank != 0 && !isOptional && !isTold {
		return nil, nil
	}
	listener, err := listen(ctx, *spec)
	if isTold && errors.Is(err, syscall.EADDRNOTAVAIL) { // the others reach it through a proxy or NAT
		listener, err = rendezvous.Listen(ctx, "0.0.0.0", spec.MasterPort, rendezvous.RemoteClients)
	}
	switch {
	case isOptional && (errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL)):
		return nil, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("serve the store: %w; choose another --master-port, or give each node its --node-rank", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("serve the store: %w; this is node 0, so --master-addr must be one of its addresses", err)
	case err != nil:
		return nil, fmt.Errorf("serve the store: %w", err)
	}
	spec.NodeRank, spec.MasterPort = 0, listener.Addr().(*net.TCPAddr).Port
	return tcpstore.Serve(listener, options), nil
}

func listen(ctx context.Context, spec Spec) (net.Listener, error) {
	clients, timeout := rendezvous.RemoteClients, spec.NodeTimeout
	if spec.Nodes == 1 {
		clients, timeout = rendezvous.LocalClients, min(timeout, timeouts.Handshake)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return rendezvous.Listen(ctx, spec.MasterAddr, spec.MasterPort, clients)
}
