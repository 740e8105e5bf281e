package rendezvous

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
)

// The names are libfabric's. The backends read them in csrc/remote/ports.cc.
const (
	lowPortVariable  = "FI_TCP_PORT_LOW_RANGE"
	highPortVariable = "FI_TCP_PORT_HIGH_RANGE"
)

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

func (r portRange) size() int { return r.high - r.low + 1 }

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
	return nil, fmt.Errorf("every port from %s=%d to %s=%d is in use: a host needs one for each of its ranks, "+
		"three in an elastic job, and one for the store", lowPortVariable, r.low, highPortVariable, r.high)
}
