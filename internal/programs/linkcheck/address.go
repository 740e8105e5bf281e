package linkcheck

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// A rank is what decides where it listens. The rules are those of csrc/remote/address.cc,
// which only a group that can connect gets to apply.
type rank struct {
	Host  string
	Guess netip.Addr
}

func describeRank(localAddr string) rank {
	guess, err := netip.ParseAddr(localAddr)
	if err != nil {
		guess = firstAddress(netip.Addr.Is4, func(i net.Interface) bool {
			return i.Flags&(net.FlagRunning|net.FlagLoopback) == net.FlagRunning
		})
	}
	return rank{Host: rendezvous.HostID(), Guess: guess}
}

func chooseAddress(cfg Config, ranks []rank) (string, error) {
	variable := "FI_TCP_IFACE"
	if cfg.Backend == "gloo" || cfg.Backend != "fabric" && namedInterface(variable) == "" && namedInterface("GLOO_SOCKET_IFNAME") != "" {
		variable = "GLOO_SOCKET_IFNAME"
	}
	if name := namedInterface(variable); name != "" {
		isNamed := func(i net.Interface) bool { return i.Name == name }
		if ip := cmp.Or(firstAddress(netip.Addr.Is4, isNamed), firstAddress(netip.Addr.Is6, isNamed)); ip.IsValid() {
			return ip.String(), nil
		}
		return "", fmt.Errorf("%s=%s names no interface with an address", variable, name)
	}

	isOutward := func(r rank) bool { return r.Guess.IsValid() && !r.Guess.IsLoopback() }
	if i := slices.IndexFunc(ranks, isOutward); i >= 0 {
		own, lead := ranks[cfg.Rank], ranks[i].Guess
		if cfg.LocalAddr != "" && isOutward(own) && own.Guess.Is4() == lead.Is4() {
			return cfg.LocalAddr, nil
		}
		// Connecting UDP sends nothing.
		if route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(lead, 9))); err == nil {
			return route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().String(), route.Close()
		}
	}
	return "", fmt.Errorf("it has no address that the others can reach: set %s, or MASTER_ADDR to an address other than loopback", variable)
}

// namedInterface returns the first of the interfaces that the variable lists.
func namedInterface(variable string) string {
	name, _, _ := strings.Cut(strings.Join(strings.Fields(os.Getenv(variable)), ","), ",")
	return name
}

// firstAddress returns the zero address if no interface that fits has one of the family.
func firstAddress(isFamily func(netip.Addr) bool, fits func(net.Interface) bool) netip.Addr {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && fits(i) && isFamily(prefix.Addr()) {
				return prefix.Addr()
			}
		}
	}
	return netip.Addr{}
}
