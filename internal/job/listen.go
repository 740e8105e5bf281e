package job

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
)

const (
	loopback    = "127.0.0.1"
	defaultPort = 29500

	lookupInterval = 250 * time.Millisecond
)

// serveStore binds the port and keeps it, so that no other job can take it in between.
func serveStore(ctx context.Context, spec Spec) (_ *store.Server, port int, _ error) {
	host := spec.MasterAddr
	if spec.Nodes > 1 {
		resolving, cancel := context.WithTimeout(ctx, spec.NodeTimeout)
		defer cancel()
		if isOwnNameOnLoopback(resolving, host, net.DefaultResolver.LookupNetIP) {
			host = "" // only the other nodes know which interface the name means to them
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
	return store.Serve(listener), listener.Addr().(*net.TCPAddr).Port, nil
}

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// isOwnNameOnLoopback recognises a host name that this machine maps to loopback,
// as Debian does with 127.0.1.1, while other machines map it to a real interface.
// It waits for a name that is unknown: a cluster's DNS may learn it after its host has started.
func isOwnNameOnLoopback(ctx context.Context, host string, lookup lookupFunc) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return false
	}
	labels := strings.Split(strings.ToLower(host), ".")
	if slices.ContainsFunc(labels, func(label string) bool { return slices.Contains(loopbackNames, label) }) {
		return false
	}
	for {
		if addrs, err := lookup(ctx, "ip", host); err == nil {
			return slices.ContainsFunc(addrs, netip.Addr.IsLoopback)
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(lookupInterval):
		}
	}
}

// loopbackNames mean loopback on every machine.
var loopbackNames = []string{"localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"}
