package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// serveStore returns nil unless this is node 0. It binds the port and keeps it, so that no other
// job can take it in between. It fills in that port and the token, and makes a node without a rank node 0 if it can serve.
func serveStore(ctx context.Context, spec *Spec, proofs *proofLog) (server *tcpstore.Server, _ error) {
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
	if spec.Python && spec.token.IsDefault() && rendezvous.IsExposed(listener) {
		return nil, errors.Join(rendezvous.ErrPythonNeedsOpenStore, listener.Close())
	}
	server, spec.token, err = spec.token.Serve(listener, spec.hostTimeout, proofs.record)
	return server, err
}

func listen(ctx context.Context, spec Spec) (net.Listener, error) {
	clients := rendezvous.RemoteClients
	if spec.Nodes == 1 {
		clients = rendezvous.LocalClients
	}
	ctx, cancel := context.WithTimeout(ctx, spec.lookupTimeout())
	defer cancel()
	return rendezvous.Listen(ctx, spec.MasterAddr, spec.MasterPort, clients)
}

// lookupTimeout bounds the wait for the name of node 0 to resolve.
func (s Spec) lookupTimeout() time.Duration {
	if s.Nodes == 1 {
		return min(s.NodeTimeout, timeouts.Handshake)
	}
	return s.NodeTimeout
}
