package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/goc10d/goc10d/internal/fault"
)

// Listen binds a port on those of the host's addresses that are this machine's. If there
// are none, the error matches [syscall.EADDRNOTAVAIL]. Port 0 stands for a free one,
// within the range of ports if the environment gives one.
func Listen(ctx context.Context, host string, port int, clients Clients) (net.Listener, error) {
	hosts, err := bindAddresses(ctx, host, clients)
	if err != nil {
		return nil, fmt.Errorf("cannot resolve %s: %w", host, err)
	}
	listen := func(port int) (net.Listener, error) { return listenOnAll(host, hosts, port) }
	if port == 0 {
		return listenOnFreePort(os.Getenv, listen)
	}
	return listen(port)
}

func listenOnAll(host string, addresses []string, port int) (net.Listener, error) {
	var listeners []net.Listener
	for _, host := range addresses {
		l, err := net.Listen("tcp", address{host: host, port: port}.String())
		if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
			continue
		}
		if err != nil {
			_ = closeAll(listeners)
			return nil, err
		}
		listeners, port = append(listeners, l), l.Addr().(*net.TCPAddr).Port
	}
	if len(listeners) == 0 {
		return nil, fault.Newf(syscall.EADDRNOTAVAIL, "%s is no address of this host", host)
	}
	return merge(listeners), nil
}

func (p Plan) listen(ctx context.Context) (net.Listener, error) {
	listener, err := Listen(ctx, p.address.host, p.address.port, p.clients())
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		err = fmt.Errorf("%w: another job, or a second rank 0, has the port; choose another MASTER_PORT", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		err = fmt.Errorf("%w (behind a proxy or NAT, give rank 0 alone the address 0.0.0.0)", err)
	}
	return nil, fmt.Errorf("rank 0 cannot serve the store that %s names: %w", p.address.origin, err)
}

// checkDescriptors makes sure that rank 0 can open so many more. Otherwise
// the ranks that it could not accept would seem never to have arrived.
func checkDescriptors(count int) error {
	for range count {
		file, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			return fmt.Errorf("raise ulimit -n: rank 0 needs %d more file descriptors to serve the store: %w", count, syscall.EMFILE)
		}
		defer file.Close() //nolint:errcheck // nothing was written
	}
	return nil
}

func (p Plan) clients() Clients {
	switch {
	case p.Size == 1 || p.spread == oneHost:
		return LocalClients
	case p.spread == severalHosts:
		return RemoteClients
	}
	return MaybeRemoteClients
}

// mergedListener accepts from several listeners, as for IPv4 and IPv6.
type mergedListener struct {
	listeners []net.Listener
	accepted  chan accepted
	closed    chan struct{}
	acceptors sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

func merge(listeners []net.Listener) net.Listener {
	if len(listeners) == 1 {
		return listeners[0]
	}
	m := &mergedListener{listeners: listeners, accepted: make(chan accepted), closed: make(chan struct{})}
	for _, l := range listeners {
		m.acceptors.Go(func() { m.forward(l) })
	}
	return m
}

func (m *mergedListener) forward(l net.Listener) {
	for {
		conn, err := l.Accept()
		select {
		case m.accepted <- accepted{conn, err}:
		case <-m.closed:
			if err == nil {
				_ = conn.Close()
			}
			return
		}
	}
}

func (m *mergedListener) Accept() (net.Conn, error) {
	select {
	case a := <-m.accepted:
		return a.conn, a.err
	case <-m.closed:
		return nil, net.ErrClosed
	}
}

func (m *mergedListener) Addr() net.Addr { return m.listeners[0].Addr() }

// Close must be called only once, as the store's server does.
func (m *mergedListener) Close() error {
	defer m.acceptors.Wait()
	close(m.closed)
	return closeAll(m.listeners)
}

func closeAll(listeners []net.Listener) (err error) {
	for _, l := range listeners {
		err = errors.Join(err, l.Close())
	}
	return err
}
