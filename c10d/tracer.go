package c10d

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// tracer is where a job's logs and flight records go. The zero tracer drops both.
type tracer struct {
	logger  *slog.Logger
	dir     string
	attempt string     // the ID of the world
	writing sync.Mutex // keeps an older record from replacing a newer one
}

func newTracer(cfg Config) *tracer {
	t := &tracer{logger: cfg.Logger, dir: cmp.Or(cfg.TraceDir, os.Getenv("C10D_TRACE_DIR"))}
	if absolute, err := filepath.Abs(t.dir); err == nil && t.dir != "" {
		t.dir = absolute // the program may change its directory
	}
	return t
}

func (t *tracer) log(level slog.Level, message, group string, rank int, args ...any) {
	if t.logger != nil {
		t.logger.With("group", group, "rank", rank).Log(context.Background(), level, "c10d: "+message, args...)
	}
}

func (g *Group) log(level slog.Level, message string, args ...any) {
	g.world.tracer.log(level, message, g.name, g.rank, args...)
}

// DumpTrace writes this rank's last calls, in this group and the job's other
// open ones, into [Config.TraceDir], for the command "c10d trace" to read. It is
// not a collective, and any goroutine may call it at any time, as when a call hangs.
func (g *Group) DumpTrace() error {
	if g.world.tracer.dir == "" {
		return g.opError("DumpTrace", invalid("neither Config.TraceDir nor C10D_TRACE_DIR was set at Init"))
	}
	if err := g.dump(flight.OnRequest, g.withSiblings()); err != nil {
		return g.opError("DumpTrace", err)
	}
	return nil
}

// reportFailure returns once the failure of a broken group is logged and its
// record written, so that no call reports it to a program that then exits.
// It takes the queue's lock.
func (g *Group) reportFailure() {
	g.recorder.reported.Do(func() {
		g.recorder.failedAt.Store(int64(flight.Now()))
		failure := g.failure.Load()
		g.log(slog.LevelError, "the group failed", "op", failure.Op, "peer", failure.Peer, "error", failure.Err)
		if g.world.tracer.dir != "" {
			_ = g.dump(flight.OnFailure, g.withSiblings()) // logged; the caller needs the failure itself
		}
	})
}

// reportClose leaves a record if another rank has. A rank that was late for a
// call which it then never makes has no other way to learn of the failure.
func (g *Group) reportClose() {
	if g.failure.Load() != nil {
		g.reportFailure()
		return
	}
	g.log(slog.LevelDebug, "closing the group")
	if dir := g.world.tracer.dir; dir != "" {
		_ = withDumpTimeout(func() error { // logged
			if !flight.Recorded(dir, g.round.ID) {
				return nil
			}
			return g.dump(flight.OnClose, []*Group{g})
		})
	}
}

// withSiblings adds the job's working groups, since a rank that is late in one may be waiting in another.
func (g *Group) withSiblings() []*Group {
	g.world.mu.Lock()
	defer g.world.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(g.world.groups), func(o *Group) bool { return o == g || !o.usable() })
	return append([]*Group{g}, others...)
}

func (g *Group) dump(reason flight.Reason, groups []*Group) error {
	t := g.world.tracer
	err := withDumpTimeout(func() error {
		t.writing.Lock()
		defer t.writing.Unlock()
		var errs []error
		for _, group := range groups {
			_, err := group.record(reason).Write(t.dir)
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	if err != nil {
		g.log(slog.LevelWarn, "cannot write the flight record", "dir", t.dir, "error", err)
		return fmt.Errorf("write the flight record: %w", err)
	}
	g.log(slog.LevelInfo, "wrote the flight record", "dir", t.dir, "reason", string(reason))
	return nil
}

// withDumpTimeout keeps a stalled file system from holding up a failing call, or Close.
func withDumpTimeout(useFiles func() error) error {
	result := make(chan error, 1)
	go func() { result <- useFiles() }()
	select {
	case err := <-result:
		return err
	case <-time.After(timeouts.File):
		return fmt.Errorf("the file system has not answered in %v", timeouts.File)
	}
}
