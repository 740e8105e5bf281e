// Package liveness tells each rank of a job which ranks were on a host that has vanished, as in a
// power cut, which closes no connection.
//
// Each rank keeps an idle TCP connection to the ranks 1, 2, 4 and so on after it, which the kernel
// probes with keep-alives. The peer's kernel answers those, whether its process computes, is stopped
// or has full buffers. The backends' connections would not do: TCP probes one whose receiver does not
// read as seldom as every two minutes, and neither libfabric, Gloo nor MPI hands out its sockets.
//
// Nothing travels on the connections but a notice for each lost rank, which every rank passes on
// once. When the next rank leaves, a rank connects to the one after it. So those that remain form a
// ring, however many have left, and the rank before a vanished host watches that host.
package liveness

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// Config describes a rank's place in the job.
type Config struct {
	// Store serves only this monitor and its peers, and only during [Start].
	Store      store.Store
	Rank, Size int
	// Address is the IP address at which other hosts reach this one.
	Address string
	// Timeout is how long a host may be silent.
	Timeout time.Duration
	// OnLoss is called once for each lost rank, on any goroutine, with words that can follow "rank N".
	OnLoss func(rank int, reason string)
	// OnUnreachable, if set, says that the addresses are guesses. It hears of each
	// rank that cannot be reached, which would otherwise be an error of Start.
	OnUnreachable func(error)
	// OnGuest, if set, serves a connection from [Member.Visit]. It returns once ctx has ended, or sooner.
	OnGuest func(ctx context.Context, conn net.Conn)
}

// A Monitor watches the other hosts until it is closed.
type Monitor struct {
	cfg      Config
	members  []Member // by rank
	listener net.Listener
	ctx      context.Context //nolint:containedctx // it ends with Close
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	lost    map[int]bool
	notices []notice      // oldest first
	changed chan struct{} // closed and replaced with each notice
}

// Start returns once this rank is connected to the ranks that it watches. All ranks call it.
func Start(ctx context.Context, cfg Config) (*Monitor, error) {
	listener, err := rendezvous.Listen(ctx, cfg.Address, 0, rendezvous.RemoteClients)
	if err != nil {
		return nil, err
	}
	m := &Monitor{cfg: cfg, listener: listener, lost: map[int]bool{}, changed: make(chan struct{})}
	m.ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	host, _ := os.Hostname() // without it, the address alone tells hosts apart
	own := Member{Host: host, IP: cfg.Address, Port: listener.Addr().(*net.TCPAddr).Port, Secret: rand.Text()}
	if m.members, err = exchange(ctx, cfg, own); err == nil {
		m.running.Go(m.accept)
		err = m.connectToNeighbors(ctx)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close returns once OnLoss is no longer called. The other ranks do not take it for a loss.
func (m *Monitor) Close() {
	m.stop()
	_ = m.listener.Close() // a second Close does no harm
	m.running.Wait()
}

// after returns the rank that lies so many places on in the ring.
func (m *Monitor) after(distance int) int { return (m.cfg.Rank + distance) % m.cfg.Size }

func (m *Monitor) connectToNeighbors(ctx context.Context) error {
	patience := m.cfg.Timeout
	if m.cfg.OnUnreachable != nil {
		patience = min(patience, timeouts.Leave)
	}
	var links []*link
	for distance := 1; distance < m.cfg.Size; distance *= 2 {
		links = append(links, m.connect(m.after(distance), patience))
	}
	for _, l := range links {
		select {
		case <-l.dialed:
		case <-ctx.Done():
			return ctx.Err()
		}
		if l.err != nil && m.cfg.OnUnreachable == nil {
			return l.err
		} else if l.err != nil {
			m.cfg.OnUnreachable(l.err)
		}
	}
	// The silence of a guessed address that has never answered proves nothing.
	if len(links) > 0 && m.cfg.OnUnreachable == nil {
		m.running.Go(func() { m.keepRing(links[0]) })
	}
	return nil
}

// keepRing keeps a link to the next rank that has not left.
func (m *Monitor) keepRing(next *link) {
	<-next.ended
	// At the end of a job all ranks leave together, and none needs a new link.
	_ = timeouts.Sleep(m.ctx, timeouts.RootCause)
	for distance := 2; distance < m.cfg.Size && m.ctx.Err() == nil; distance++ {
		rank := m.after(distance)
		if m.isLost(rank) {
			continue
		}
		l := m.connect(rank, m.cfg.Timeout)
		m.running.Go(func() {
			if <-l.dialed; errors.Is(l.err, syscall.ETIMEDOUT) {
				m.loseHostOf(rank)
			}
		})
		select {
		case <-l.dialed:
			<-l.ended
		case <-time.After(timeouts.RootCause): // or each silent host would add a whole timeout
		}
	}
}

// A notice says that a rank is lost, or that its sender closes the link.
type notice struct {
	Kind kind
	Rank uint32
}

type kind uint8

const (
	silent kind = iota // its host does not answer
	reset              // its host answers, and no longer knows the rank
	goodbye
)

func (m *Monitor) loseHostOf(rank int) {
	for _, lost := range m.ranksBeside(rank) {
		m.publish(notice{silent, uint32(lost)})
	}
}

// checkHostOf follows a reset, which is how a host answers that has restarted within the timeout. It is also
// how a process may die, so the host's other ranks are asked, and the backends get time to say so first.
func (m *Monitor) checkHostOf(rank int) {
	if timeouts.Sleep(m.ctx, min(m.cfg.Timeout, timeouts.LostPeer)) != nil {
		return
	}
	for _, asked := range m.ranksBeside(rank) {
		m.running.Go(func() {
			if m.refuses(asked) {
				m.publish(notice{reset, uint32(asked)})
			}
		})
	}
}

// publish tells this rank and all linked ones, unless they have been told.
func (m *Monitor) publish(n notice) {
	rank := int(n.Rank)
	m.mu.Lock()
	fresh := !m.lost[rank] && rank != m.cfg.Rank
	if fresh {
		m.lost[rank], m.notices = true, append(m.notices, n)
		close(m.changed)
		m.changed = make(chan struct{})
	}
	m.mu.Unlock()
	switch {
	case !fresh:
	case n.Kind == silent:
		m.cfg.OnLoss(rank, fmt.Sprintf("has vanished: its host %v has not answered for %v", m.members[rank], m.cfg.Timeout))
	default:
		m.cfg.OnLoss(rank, fmt.Sprintf("has vanished: it has ended, or its host %v has restarted", m.members[rank]))
	}
}

func (m *Monitor) isLost(rank int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lost[rank]
}

// noticesFrom returns the notices but for so many of the oldest, and a channel that closes with the next.
func (m *Monitor) noticesFrom(first int) ([]notice, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.notices[first:], m.changed
}
