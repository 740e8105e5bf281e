package linkcheck

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	// portsPerHost bounds the connections between two hosts, however long the range of ports is.
	portsPerHost = 8
	// messageBytes exceeds a jumbo frame, so that a link which loses long packets fails.
	messageBytes = 16 << 10
)

// A target is where a host listens. Its secret keeps out others, and tells it from a host with the same address.
type target struct {
	Address string
	Ports   []int
	Secret  string
}

func (t target) message() []byte { return bytes.Repeat([]byte(t.Secret), messageBytes/len(t.Secret)) }

// receive reads the message.
func (t target) receive(conn net.Conn) error {
	want := t.message()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if subtle.ConstantTimeCompare(got, want) != 1 {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// probe has the message echoed. It connects from the host's own address, as the backends do.
func (t target) probe(ctx context.Context, from string, port int) (tried string, _ error) {
	tried = net.JoinHostPort(t.Address, strconv.Itoa(port))
	dialer := net.Dialer{Timeout: timeouts.Probe}
	if ip := net.ParseIP(from); ip != nil {
		dialer.LocalAddr = &net.TCPAddr{IP: ip}
	}
	conn, err := dialer.DialContext(ctx, "tcp", tried)
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return tried, errno
	} else if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return tried, fmt.Errorf("no answer within %v", timeouts.Probe)
	} else if err != nil {
		return tried, err
	}
	defer conn.Close() //nolint:errcheck // the echo shows that all has arrived
	_ = conn.SetDeadline(time.Now().Add(timeouts.Probe))
	if _, err = conn.Write(t.message()); err == nil {
		err = t.receive(conn)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return tried, errors.New("connected, but a long message got no answer: compare the MTUs")
	case err != nil:
		return tried, errors.New("something other than that host answers there")
	}
	return tried, nil
}

// A server echoes its target's message.
type server struct {
	target    target
	listeners []net.Listener
	stop      context.CancelFunc
	running   sync.WaitGroup
}

func serve(ctx context.Context, address string) (s *server, err error) {
	s = &server{target: target{Address: address, Secret: rand.Text()}}
	if s.listeners, err = rendezvous.ListenOnSample(ctx, address, portsPerHost); err != nil {
		return nil, err
	}
	for _, l := range s.listeners {
		s.target.Ports = append(s.target.Ports, l.Addr().(*net.TCPAddr).Port)
	}
	ctx, s.stop = context.WithCancel(ctx)
	for _, l := range s.listeners {
		s.running.Go(func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				s.running.Go(func() { s.echo(ctx, conn) })
			}
		})
	}
	return s, nil
}

// echo leaves it to the other end to report a failure.
func (s *server) echo(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if s.target.receive(conn) == nil {
		_, _ = conn.Write(s.target.message())
	}
	_ = conn.Close()
}

func (s *server) close() {
	s.stop()
	for _, l := range s.listeners {
		_ = l.Close()
	}
	s.running.Wait()
}
