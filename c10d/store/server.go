package store

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// acceptPause lets descriptors come free after a failed accept.
const acceptPause = 20 * time.Millisecond

// serverLimits bound what clients can make a server hold.
type serverLimits struct {
	storeBytes   int
	requestBytes int64 // in the unanswered requests of all connections
	connections  int
	greeting     time.Duration // for a new connection to say that it is a client
}

var defaultServerLimits = serverLimits{
	storeBytes:   maxStoreBytes,
	requestBytes: 1 << 30,
	connections:  1 << 16,
	greeting:     30 * time.Second,
}

// Server holds a store for clients that connect with [Dial] or with PyTorch's
// TCPStore. Like PyTorch's, it admits whoever can reach its address. Input that
// is malformed or beyond a limit ends the connection that sent it, and no other.
type Server struct {
	listener     net.Listener
	limits       serverLimits
	table        *table
	requestBytes atomic.Int64
	goroutines   sync.WaitGroup

	mu      sync.Mutex
	conns   map[net.Conn]bool // true once the peer has shown itself a client
	clients int
	vacant  chan struct{} // closed while clients is 0
	closed  bool
}

// Serve serves an empty store on l in the background. The server owns l.
func Serve(l net.Listener) *Server { return serve(l, defaultServerLimits) }

func serve(l net.Listener, limits serverLimits) *Server {
	s := &Server{
		listener: l,
		limits:   limits,
		table:    newTable(limits.storeBytes),
		conns:    map[net.Conn]bool{},
		vacant:   make(chan struct{}),
	}
	close(s.vacant)
	s.goroutines.Go(s.accept)
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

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

// Close stops the server at once; its clients get [ErrLost]. It may be repeated.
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
				serveConn(s, conn)
			})
		case err == nil:
			_ = conn.Close()
		case errors.Is(err, net.ErrClosed) || s.isClosed():
			return
		default:
			time.Sleep(acceptPause)
		}
	}
}

func (s *Server) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

func (s *Server) track(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.conns) >= s.limits.connections {
		return false
	}
	s.conns[conn] = false
	return true
}

// welcome makes Shutdown wait for conn, which it does not for a silent stranger.
func (s *Server) welcome(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[conn] = true
	if s.clients++; s.clients == 1 {
		s.vacant = make(chan struct{})
	}
}

func (s *Server) forget(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns[conn] {
		if s.clients--; s.clients == 0 {
			close(s.vacant)
		}
	}
	delete(s.conns, conn)
}
