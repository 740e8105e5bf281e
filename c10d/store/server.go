package store

import (
	"context"
	"net"

	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// Server holds a store for clients that connect with [Dial] or with PyTorch's
// TCPStore. It admits clients on loopback alone, unless it is given [WithToken] or
// [WithoutToken]; the others get [ErrToken]. Input that is malformed or beyond a
// limit ends the connection that sent it, and no other.
type Server struct{ tcp *tcpstore.Server }

// Serve serves an empty store on l in the background. The server owns l.
func Serve(l net.Listener, opts ...Option) *Server {
	return &Server{tcpstore.Serve(l, newOptions(opts))}
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.tcp.Addr() }

// Shutdown serves until the last client has left, then closes the server. If
// ctx ends first, it closes the server all the same and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error { return s.tcp.Shutdown(ctx) }

// Close stops the server at once; its clients get [ErrLost]. It may be repeated.
func (s *Server) Close() error { return s.tcp.Close() }
