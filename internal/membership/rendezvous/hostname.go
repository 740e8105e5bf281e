package rendezvous

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// Loopback is the address at which the ranks of one host meet.
const Loopback = "127.0.0.1"

// These are variables for the tests' sake.
var (
	lookupIP = net.DefaultResolver.LookupIPAddr // LookupNetIP drops the zone of an IPv6 address
	ownName  = os.Hostname
)

// Clients is what a server knows about where its clients run.
type Clients int

// The clients may be on other machines, are all on this one, or are known to include others.
const (
	MaybeRemoteClients Clients = iota
	LocalClients
	RemoteClients
)

// bindAddresses returns the addresses of host, with one exception. Debian maps a
// machine's name to 127.0.1.1, while others know it by an address that cannot be
// told from here: that takes every interface, "". Unless clients are known to
// be remote, only the machine's own name counts.
func bindAddresses(ctx context.Context, host string, clients Clients) ([]string, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []string{ip.Unmap().String()}, nil
	}
	ips, err := lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	var addresses []string
	misleading := !isLoopback(host)
	for _, ip := range ips {
		addresses = append(addresses, ip.String())
		misleading = misleading && ip.IP.IsLoopback()
	}
	if misleading && (clients == RemoteClients || clients == MaybeRemoteClients && isOwn(host)) {
		return []string{""}, nil
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}

// isLoopback reports whether host, a name or an address, means loopback on every machine.
func isLoopback(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return slices.ContainsFunc(strings.Split(strings.ToLower(host), "."), func(label string) bool {
		return slices.Contains([]string{"localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"}, label)
	})
}

// lookup keeps trying, because a cluster's DNS may learn a name after its host has started.
func lookup(ctx context.Context, host string) ([]net.IPAddr, error) {
	for {
		ips, err := lookupIP(ctx, host)
		if err == nil {
			return ips, nil
		}
		if ended := timeouts.Sleep(ctx, timeouts.Poll); ended != nil {
			return nil, fmt.Errorf("%w: %w", err, ended)
		}
	}
}

// isOwn allows for either name lacking its domain.
func isOwn(host string) bool {
	self, _ := ownName() // a machine without a name owns none
	host, _, _ = strings.Cut(host, ".")
	self, _, _ = strings.Cut(self, ".")
	return strings.EqualFold(host, self)
}
