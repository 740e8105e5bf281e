// Package inspect lets c10d top look into the ranks of a running job.
//
// Each rank listens on a socket that only its user can reach, and whose name says which rank of
// which job it is. Any of them tells the addresses at which the ranks on other hosts watch each
// other, and the secrets of those, so the job opens no port for this. Nothing goes through the store
// or a backend, which may be what hangs. Until somebody asks, a rank only has a goroutine that sleeps.
//
// A request is one byte, and its answer one JSON value.
package inspect

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"sync"

	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/membership/liveness"
	"github.com/goc10d/goc10d/internal/platform"
	"github.com/goc10d/goc10d/internal/timeouts"
)

type request byte

const (
	askStatus  request = 's'
	askPeers   request = 'p'
	askRecords request = 'r'
)

// An answer has the field that was asked for.
type answer struct {
	Status  *Status          `json:"status,omitempty"`
	Peers   *Peers           `json:"peers,omitempty"`
	Records []*flight.Record `json:"records,omitempty"`
}

// A Source is a rank, as its [Server] sees it. No method may wait for a call or a peer.
type Source interface {
	Status() *Status
	Peers() *Peers
	Records() []*flight.Record
}

// Peers says how to reach the job's other ranks.
type Peers struct {
	// OneHost says that every rank that lives has a socket on this host.
	OneHost bool `json:"one_host"`
	// Members is by rank. It is empty if the ranks do not watch each other's hosts.
	Members []liveness.Member `json:"members"`
}

// A Server answers for one rank.
type Server struct {
	source   Source
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Serve answers this user's processes on this host until the server is closed.
func Serve(id Identity, source Source) (*Server, error) {
	listener, err := platform.ListenUser(id.socketName())
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{source: source, listener: listener, stop: stop}
	s.running.Go(func() { s.accept(ctx) })
	return s, nil
}

func (s *Server) accept(ctx context.Context) {
	for ctx.Err() == nil {
		if conn, err := s.listener.Accept(); err == nil {
			s.running.Go(func() { s.Answer(ctx, conn) })
		} else { // such as a lack of descriptors
			_ = timeouts.Sleep(ctx, timeouts.Poll)
		}
	}
}

// Answer serves a connection that the caller trusts until it ends or ctx does, and closes it.
func (s *Server) Answer(ctx context.Context, conn net.Conn) {
	defer conn.Close() //nolint:errcheck // the client sees an answer that was cut off
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for encoder, asked := json.NewEncoder(conn), make([]byte, 1); ; {
		if _, err := io.ReadFull(conn, asked); err != nil {
			return
		}
		var a answer
		switch request(asked[0]) {
		case askStatus:
			a.Status = s.source.Status()
		case askPeers:
			a.Peers = s.source.Peers()
		case askRecords:
			a.Records = s.source.Records()
		default:
			return
		}
		if encoder.Encode(a) != nil {
			return
		}
	}
}

// Close ends the connections from this host, and returns once their goroutines have.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Close() // a second Close does no harm
	s.running.Wait()
}
