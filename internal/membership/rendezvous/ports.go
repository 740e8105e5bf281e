package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
)

// The names are libfabric's. The backends read them in csrc/remote/ports.cc.
const (
	lowPortVariable  = "FI_TCP_PORT_LOW_RANGE"
	highPortVariable = "FI_TCP_PORT_HIGH_RANGE"
)

// portsPerRank counts the listeners of the backend and of the watch on other hosts.
const portsPerRank = 2

// rangePasses is how often a range is tried. Two processes that listen on a port at once can both fail.
const rangePasses = 3

// A portRange holds the ports that a firewall admits, both ends included. The zero value admits all.
type portRange struct{ low, high int }

func resolvePortRange(env environment) (r portRange, err error) {
	low, high := env.first(lowPortVariable), env.first(highPortVariable)
	if !low.isSet() && !high.isSet() {
		return r, nil
	}
	if r.low, err = low.integer(1, 65535); err == nil {
		r.high, err = high.integer(r.low, 65535)
	}
	if err != nil {
		return portRange{}, fmt.Errorf("%s and %s give no range of ports: %w", lowPortVariable, highPortVariable, err)
	}
	return r, nil
}

func (r portRange) String() string {
	return fmt.Sprintf("%s=%d to %s=%d", lowPortVariable, r.low, highPortVariable, r.high)
}

func (r portRange) size() int { return r.high - r.low + 1 }

// ListenOnSample listens on up to n ports that stand for those of a job: they are spread over the
// range from end to end, or else one is the kernel's choice. Ports that are in use are left out.
func ListenOnSample(ctx context.Context, host string, n int) (listeners []net.Listener, _ error) {
	r, err := resolvePortRange(os.Getenv)
	if err != nil {
		return nil, err
	}
	n = min(n, r.size())
	for i := 0; i < n && n > 1; i++ {
		if l, err := Listen(ctx, host, r.low+i*(r.high-r.low)/(n-1), RemoteClients); err == nil {
			listeners = append(listeners, l)
		}
	}
	if len(listeners) > 0 {
		return listeners, nil
	}
	l, err := Listen(ctx, host, 0, RemoteClients)
	if err != nil {
		return nil, err
	}
	return []net.Listener{l}, nil
}

// CheckPortCount returns an error if the range is too short for a host with so many ranks of a job that spans hosts.
func CheckPortCount(ranks int) error {
	r, err := resolvePortRange(os.Getenv)
	if needed := portsPerRank*ranks + 1; err == nil && r != (portRange{}) && r.size() < needed {
		return fmt.Errorf("%v are %d ports, and %d ranks need %d", r, r.size(), ranks, needed)
	}
	return err
}

// listenOnFreePort calls listen with ports of the range until one is free, or with 0 if there is no range.
func listenOnFreePort(env environment, listen func(port int) (net.Listener, error)) (net.Listener, error) {
	r, err := resolvePortRange(env)
	if err != nil {
		return nil, err
	}
	if r == (portRange{}) {
		return listen(0)
	}
	first := rand.N(r.size()) // so that ranks which start together seldom try the same port
	for i := range rangePasses * r.size() {
		if l, err := listen(r.low + (first+i)%r.size()); !errors.Is(err, syscall.EADDRINUSE) {
			return l, err
		}
	}
	return nil, fmt.Errorf("every port from %v is in use: a host needs two for each of its ranks, "+
		"four in an elastic job, and one for the store", r)
}
