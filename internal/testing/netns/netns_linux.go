package netns

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d/store"
)

// A Host is a network namespace. It has no name, so it goes with the test and its processes.
type Host struct {
	Namespace  string // a path that opens it
	IPv4, IPv6 string // on eth0, if it is part of a network
	// ConfigDir is the XDG_CONFIG_HOME of its commands, which keeps the token's file out of
	// the user's own folder. The hosts of a network share it.
	ConfigDir string
}

// onOwnThread calls fn on a thread that ends with it, so fn may move that thread to a namespace.
func onOwnThread(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- fn()
	}()
	return <-done
}

// Check returns the reason why this process cannot make hosts, if there is one.
func Check() error {
	for _, program := range []string{"ip", "nsenter", "unshare"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("install iproute2 and util-linux: %w", err)
		}
	}
	if err := onOwnThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }); err != nil {
		return fmt.Errorf("making hosts takes root, or go test -exec 'unshare --map-root-user': %w", err)
	}
	return nil
}

// NewHost returns a host with nothing but loopback.
func NewHost(t *testing.T) Host {
	var file *os.File
	require.NoError(t, onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			file, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}))
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	h := Host{Namespace: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()), ConfigDir: t.TempDir()}
	h.IP(t, "link set lo up")
	return h
}

// NewNetwork returns n hosts, each with a veth pair to one bridge.
func NewNetwork(t *testing.T, n int) []Host {
	hub := NewHost(t)
	hub.IP(t, "link add hub up type bridge")
	hosts := make([]Host, n)
	for i := range hosts {
		h := NewHost(t)
		h.ConfigDir = hub.ConfigDir
		h.IPv4, h.IPv6 = fmt.Sprint("192.0.2.", i+1), fmt.Sprint("2001:db8::", i+1)
		hub.IP(t, fmt.Sprintf("link add port%d up master hub type veth peer name eth0 netns %s", i, h.Namespace))
		h.IP(t, "address add "+h.IPv4+"/24 dev eth0", "link set eth0 addrgenmode none", "link set eth0 up")
		hosts[i] = h
	}
	return hosts
}

// EnableIPv6 gives the host its IPv6 address.
func (h Host) EnableIPv6(t *testing.T) { h.IP(t, "address add "+h.IPv6+"/64 dev eth0 nodad") }

// Enter returns the command line that runs argv on the host, in the same process.
func (h Host) Enter(argv ...string) []string {
	return slices.Concat([]string{"nsenter", "--net=" + h.Namespace, "env", "XDG_CONFIG_HOME=" + h.ConfigDir}, argv)
}

// Command is like [exec.Command], on the host.
func (h Host) Command(argv ...string) *exec.Cmd {
	argv = h.Enter(argv...)
	return exec.Command(argv[0], argv[1:]...)
}

// Do calls fn on the host. The sockets that fn makes on its own goroutine stay there.
func (h Host) Do(fn func() error) error {
	return onOwnThread(func() error {
		file, err := os.Open(h.Namespace)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return fn()
	})
}

// IP runs commands of ip(8).
func (h Host) IP(t *testing.T, lines ...string) {
	cmd := h.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%q: %s", lines, output)
}

// Isolate drops what the host exchanges with any other but one. To spare none, name the host itself.
func (h Host) Isolate(t *testing.T, spared Host) (mend func()) {
	nft := func(script string) {
		output, err := h.Command("nft", script).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	nft(fmt.Sprintf(`table ip cut {
		chain arriving { type filter hook input priority 0; iifname eth0 ip saddr != %[1]s drop; }
		chain leaving { type filter hook output priority 0; oifname eth0 ip daddr != %[1]s drop; }
	}`, spared.IPv4))
	return func() { nft("delete table ip cut") }
}

// Firewall applies a rule of nft(8), such as "tcp dport 80 drop", to the connections that come to eth0.
func (h Host) Firewall(t *testing.T, rule string) {
	output, err := h.Command("nft", fmt.Sprintf(`table inet firewall {
		chain arriving { type filter hook input priority 0; iifname eth0 ct state new %s; }
	}`, rule)).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// StorePort is that of [Host.ServeStore].
const StorePort = "29500"

// ServeStore serves an open store, as torchrun's is, on all of the host's addresses, until the test ends.
func (h Host) ServeStore(t *testing.T) {
	var listener net.Listener
	require.NoError(t, h.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":"+StorePort)
		return err
	}))
	server := store.Serve(listener, store.WithoutToken())
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
}
