package c10d

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/facade/inspect"
)

// inspector answers c10d top for a world. It implements [inspect.Source].
type inspector struct {
	w          *world
	server     atomic.Pointer[inspect.Server] // nil until the world shows itself
	generation *int
	ofClosed   inspect.Totals // of the subgroups that were closed; under the world's lock
}

// show lets c10d top find the world, as part of that run. A job does not fail for lack of that.
func (i *inspector) show(run string, generation *int) {
	w := i.w
	if inSynctestBubble() {
		return // its time would stand still while a goroutine waits for a connection
	}
	w.mu.Lock()
	var err error
	if !w.closed && i.server.Load() == nil {
		var server *inspect.Server
		i.generation = generation
		server, err = inspect.Serve(inspect.Identity{
			Attempt: cmp.Or(w.tracer.attempt, inspect.Digest(w.plan.Place())), // PyTorch's ranks agree on no ID
			Run:     run, Rank: w.plan.Rank, Size: w.plan.Size,
		}, i)
		i.server.Store(server)
	}
	w.mu.Unlock()
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		w.tracer.log(slog.LevelWarn, "c10d top cannot see this rank", worldName, w.plan.Rank, "error", err)
	}
}

// inSynctestBubble relies on a bubble's clock being the only one without a monotonic reading.
func inSynctestBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores that reading
}

// answerGuest serves c10d top on another host.
func (i *inspector) answerGuest(ctx context.Context, conn net.Conn) {
	if server := i.server.Load(); server != nil {
		server.Answer(ctx, conn)
	}
}

func (i *inspector) close() {
	if server := i.server.Load(); server != nil {
		server.Close()
	}
}

func (i *inspector) groups() ([]*Group, inspect.Totals) {
	i.w.mu.Lock()
	defer i.w.mu.Unlock()
	return slices.Clone(i.w.groups), i.ofClosed
}

func (i *inspector) Status() *inspect.Status {
	groups, totals := i.groups()
	host, _ := os.Hostname() // a status is of use without it
	s := &inspect.Status{
		Host: host, PID: os.Getpid(), Generation: i.generation,
		Clock: flight.Now(), Totals: totals, Closing: len(groups) == 0 || groups[0].closed.Load(),
	}
	if len(os.Args) > 0 {
		s.Program = filepath.Base(os.Args[0])
	}
	for _, g := range groups {
		s.Totals = s.Totals.Plus(g.totals())
		s.Calls = append(s.Calls, g.openCalls()...)
		if failure := g.failure.Load(); failure != nil && s.Error == "" && !g.closed.Load() {
			s.Error = failure.Op + ": " + failure.Err.Error()
		}
	}
	s.Load = flight.LoadOf(recordsOf(slices.DeleteFunc(groups, func(g *Group) bool { return !g.usable() })))
	return s
}

func (i *inspector) Peers() *inspect.Peers {
	if monitor := i.w.hosts.monitor; monitor != nil {
		return &inspect.Peers{Members: monitor.Members()}
	}
	return &inspect.Peers{OneHost: i.w.plan.Backend != customBackend && i.w.plan.PyTorch == 0}
}

func (i *inspector) Records() []*flight.Record {
	groups, _ := i.groups()
	return recordsOf(groups)
}

func recordsOf(groups []*Group) (records []*flight.Record) {
	for _, g := range groups {
		records = append(records, g.record(flight.OnRequest))
	}
	return records
}

func (g *Group) totals() inspect.Totals {
	total := g.Stats().Total()
	return inspect.Totals{Calls: total.Calls, Bytes: total.Bytes, Waiting: total.Waiting}
}

func (g *Group) openCalls() (calls []inspect.OpenCall) {
	activity := extension{g}.Activity()
	now := flight.Calendar()(flight.Now())
	for _, lane := range []flight.Lane{activity.Collectives, activity.Transfers} {
		if lane.Running == nil {
			continue
		}
		call := inspect.OpenCall{Group: g.name, Call: lane.Running.String(), Seconds: now.Sub(lane.Running.Start).Seconds()}
		if lane.Awaited != noRank {
			call.Awaited = &g.worldRanks[lane.Awaited]
		}
		calls = append(calls, call)
	}
	return calls
}
