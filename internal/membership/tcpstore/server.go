package tcpstore

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/internal/membership/keepalive"
	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// acceptPause lets descriptors come free after a failed accept.
const acceptPause = 20 * time.Millisecond

// serverLimits bound what clients can make a server hold.
type serverLimits struct {
	storeBytes   int
	requestBytes int64         // in the unanswered requests of all connections
	connections  int           // of clients
	strangers    int           // connections that are not admitted yet
	greeting     time.Duration // for a new connection to say that it is a client
}

var defaultServerLimits = serverLimits{
	storeBytes:   kv.MaxStoreBytes,
	requestBytes: 1 << 30,
	connections:  1 << 18,
	strangers:    4096,
	greeting:     timeouts.Handshake,
}

// Server holds a store for clients that connect with [Dial] or with PyTorch's
// TCPStore. Its [Options] say whom it admits. Input
// that is malformed or beyond a limit ends the connection that sent it, and no other.
type Server struct {
	listener     net.Listener
	limits       serverLimits
	options      Options
	table        *kv.Table
	requestBytes atomic.Int64
	goroutines   sync.WaitGroup

	mu        sync.Mutex
	conns     map[net.Conn]*list.Element // its place among the strangers, or nil for a client
	strangers list.List                  // of net.Conn, the oldest first
	clients   int
	vacant    chan struct{} // closed while clients is 0
	closed    bool
}

// Serve serves an empty store on l in the background. The server owns l.
func Serve(l net.Listener, options Options) *Server { return serve(l, defaultServerLimits, options) }

func serve(l net.Listener, limits serverLimits, options Options) *Server {
	s := &Server{
		listener: l,
		limits:   limits,
		options:  options,
		table:    kv.NewTable(limits.storeBytes),
		conns:    map[net.Conn]*list.Element{},
		vacant:   make(chan struct{}),
	}
	close(s.vacant)
	s.goroutines.Go(s.accept)
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// DeleteAllExcept deletes every key that does not start with prefix, and all of PyTorch's queues.
// A launcher calls it between two attempts of a job, so that the second never reads the keys of the first.
func (s *Server) DeleteAllExcept(prefix string) { s.table.RemoveAllExcept(kv.UserPrefix + prefix) }

// Shutdown serves until the last client has left, then closes the server. If
// ctx ends first, it closes the server all the same and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	vacant, clients := s.vacant, s.clients
	s.mu.Unlock()
	if clients > 0 {
		select {
		case <-vacant:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), s.Close())
		}
	}
	return s.Close()
}

// Close stops the server at once; its clients get [kv.ErrLost]. It may be repeated.
func (s *Server) Close() error {
	defer s.goroutines.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	err := s.listener.Close()
	for conn := range s.conns {
		_ = conn.Close()
	}
	return err
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		switch {
		case err == nil && s.track(conn):
			s.goroutines.Go(func() {
				defer s.forget(conn)
				keepalive.Watch(conn, s.options.hostTimeout(), func() {})
				serveConn(s, conn)
			})
		case err == nil:
			_ = conn.Close()
		case errors.Is(err, net.ErrClosed) || s.isClosed():
			return
		case !s.freeDescriptor():
			time.Sleep(acceptPause)
		}
	}
}

func (s *Server) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// track makes room by dropping the oldest stranger, since a real client is
// admitted within a round trip. So strangers cannot keep clients out.
func (s *Server) track(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.strangers.Len() >= s.limits.strangers {
		s.dropOldestStranger()
	}
	s.conns[conn] = s.strangers.PushBack(conn)
	return true
}

// freeDescriptor spares the newest stranger, which has had no time to greet.
func (s *Server) freeDescriptor() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.strangers.Len() < 2 {
		return false
	}
	s.dropOldestStranger()
	return true
}

func (s *Server) dropOldestStranger() {
	conn := s.strangers.Remove(s.strangers.Front()).(net.Conn)
	delete(s.conns, conn)
	_ = conn.Close()
}

// admit makes a stranger a client, if there is room. Shutdown waits for clients alone.
func (s *Server) admit(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	place := s.conns[conn]
	if place == nil || s.clients >= s.limits.connections {
		return false
	}
	s.strangers.Remove(place)
	s.conns[conn] = nil
	if s.clients++; s.clients == 1 {
		s.vacant = make(chan struct{})
	}
	return conn.SetReadDeadline(time.Time{}) == nil
}

func (s *Server) forget(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place, tracked := s.conns[conn]; place != nil {
		s.strangers.Remove(place)
	} else if tracked {
		if s.clients--; s.clients == 0 {
			close(s.vacant)
		}
	}
	delete(s.conns, conn)
}
