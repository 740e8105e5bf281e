package inspect

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/platform"
	"github.com/goc10d/goc10d/internal/timeouts"
)

var (
	errNoSocket  = errors.New("it has no socket any more")
	errNoAddress = errors.New("no rank on this host tells its address")
)

// A Client asks all ranks of a job. It serves one goroutine.
type Client struct {
	Job   Job
	links []*link // by rank; nil where no way is known
	peers *Peers  // nil until a rank has told them

	life  context.Context //nolint:containedctx // it ends with Close
	Close context.CancelFunc
}

// Connect returns a client, which connects to each rank when it first asks it.
func (j Job) Connect() *Client {
	c := &Client{Job: j, links: make([]*link, j.Size)}
	c.life, c.Close = context.WithCancel(context.Background())
	return c
}

// linkLocalRanks also finds a rank whose Init has returned since the last time.
func (c *Client) linkLocalRanks(ctx context.Context) {
	jobs, _ := listJobs() // the links so far serve
	i := slices.IndexFunc(jobs, c.Job.is)
	if i < 0 {
		return
	}
	for _, s := range jobs[i].sockets {
		if c.links[s.rank] != nil {
			continue
		}
		conn, pid, err := platform.DialUser(ctx, s.name)
		if err != nil { // it has just gone, or is another user's
			continue
		}
		_ = conn.Close() // nothing was sent
		c.links[s.rank] = newLink(pid, func(ctx context.Context) (net.Conn, error) {
			conn, _, err := platform.DialUser(ctx, s.name)
			return conn, err
		})
	}
}

// linkOtherHosts asks all local ranks, since any may be frozen.
func (c *Client) linkOtherHosts(ctx context.Context) {
	if c.peers != nil || !slices.Contains(c.links, nil) {
		return
	}
	answers, errs := c.askLinked(ctx, askPeers, timeouts.Answer)
	i := slices.Index(errs, nil)
	if i < 0 {
		return
	}
	c.peers = answers[i].Peers
	for rank, member := range c.peers.Members {
		if c.links[rank] == nil {
			c.links[rank] = newLink(0, member.Visit)
		}
	}
}

func (c *Client) askAll(ctx context.Context, r request, patience time.Duration) ([]answer, []error) {
	if slices.Contains(c.links, nil) {
		c.linkLocalRanks(ctx)
		c.linkOtherHosts(ctx)
	}
	return c.askLinked(ctx, r, patience)
}

func (c *Client) askLinked(ctx context.Context, r request, patience time.Duration) ([]answer, []error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answers, errs := make([]answer, len(c.links)), make([]error, len(c.links))
	var asking sync.WaitGroup
	for rank, l := range c.links {
		switch {
		case l != nil:
			asking.Go(func() { answers[rank], errs[rank] = l.ask(c.life, ctx, r) })
		case c.peers != nil && c.peers.OneHost:
			errs[rank] = errNoSocket
		default:
			errs[rank] = errNoAddress
		}
	}
	asking.Wait()
	return answers, errs
}

// Sample asks every rank for its status.
func (c *Client) Sample(ctx context.Context) Sample {
	answers, errs := c.askAll(ctx, askStatus, timeouts.Answer)
	sample := make(Sample, len(answers))
	for rank, a := range answers {
		if errs[rank] == nil {
			sample[rank] = Reading{Status: a.Status, Host: a.Status.Host, PID: a.Status.PID}
			continue
		}
		r := &sample[rank]
		r.Absence, r.Err = absence(errs[rank]), errs[rank]
		if l := c.links[rank]; l != nil && l.pid != 0 {
			r.Host, r.PID = hostname(), l.pid
		} else if c.peers != nil && c.peers.OneHost {
			r.Host = hostname()
		} else if c.peers != nil && len(c.peers.Members) > 0 {
			r.Host = c.peers.Members[rank].Host
		}
	}
	return sample
}

// Records returns the flight records of all open groups, and the ranks that gave no answer.
func (c *Client) Records(ctx context.Context) (records []*flight.Record, absent map[State][]int) {
	answers, errs := c.askAll(ctx, askRecords, timeouts.Request)
	absent = map[State][]int{}
	for rank, a := range answers {
		if err := errs[rank]; err != nil {
			absent[absence(err)] = append(absent[absence(err)], rank)
		}
		records = append(records, a.Records...)
	}
	return records, absent
}

// Successor returns the attempt or generation that has taken the place of the client's, if there is one.
func (c *Client) Successor(ctx context.Context) (Job, bool) {
	if c.Job.run == noRun {
		return Job{}, false
	}
	jobs, _ := listJobs() // what cannot be listed has none
	current := c.Job
	current.sockets = nil
	if i := slices.IndexFunc(jobs, c.Job.is); i >= 0 {
		current = jobs[i]
	}
	for _, next := range slices.Backward(jobs) {
		if current.gaveWayTo(next) && next.isOwn(ctx) {
			return next, true
		}
	}
	return Job{}, false
}

func absence(err error) State {
	is := func(target error) bool { return errors.Is(err, target) }
	switch {
	case is(errStopped):
		return Stopped
	case is(errBusy):
		return Silent
	case slices.ContainsFunc([]error{errNoSocket, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE}, is):
		return Gone
	}
	return Unreachable
}
