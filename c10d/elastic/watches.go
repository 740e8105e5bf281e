package elastic

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// watches run the agent's blocking calls, and turn their results into channels.
type watches struct {
	records chan []byte
	expired chan string
	dead    chan string
	tried   chan trialResult
	failed  chan error
	// sawJobRun keeps the launcher from taking the end of an earlier run, under the same name, for that of its own.
	sawJobRun atomic.Bool

	ctx              context.Context //nolint:containedctx // it lasts from start to stop
	cancel           context.CancelFunc
	running          sync.WaitGroup
	registry         Registry
	launcherRegistry Registry // the launcher's, if it needs one
	tasks            map[string]context.CancelFunc
}

func (w *watches) start(ctx context.Context, registry, launchers Registry) {
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.records, w.expired, w.failed = make(chan []byte), make(chan string), make(chan error)
	w.dead, w.tried = make(chan string), make(chan trialResult)
	w.registry, w.launcherRegistry, w.tasks = registry, launchers, map[string]context.CancelFunc{}
	w.running.Go(func() {
		send(w.ctx, w.failed, w.eachRecord(func(record []byte) { send(w.ctx, w.records, record) }))
	})
	if w.launcherRegistry != nil {
		w.running.Go(func() { _ = w.eachRecord(func(record []byte) { w.tellLauncher(w.ctx, record) }) }) // the other watch reports it
	}
}

func (w *watches) eachRecord(do func([]byte)) (err error) {
	for record := []byte(nil); ; do(record) {
		if record, err = w.registry.Watch(w.ctx, record); err != nil {
			return err
		}
	}
}

// keep starts the tasks that are new, and cancels all that are not named. Each runs once.
func (w *watches) keep(tasks map[string]func(context.Context)) {
	for name, cancel := range w.tasks {
		if tasks[name] == nil {
			cancel()
			delete(w.tasks, name)
		}
	}
	for name, task := range tasks {
		if w.tasks[name] == nil {
			ctx, cancel := context.WithCancel(w.ctx)
			w.tasks[name] = cancel
			w.running.Go(func() { task(ctx) })
		}
	}
}

// awaitExpiry sends a lease to expired once it has ended.
func (w *watches) awaitExpiry(ctx context.Context, lease string) {
	if err := w.registry.WaitExpired(ctx, lease); err == nil {
		send(ctx, w.expired, lease)
	} else {
		send(ctx, w.failed, err)
	}
}

// awaitDeath sends a process to dead once nothing listens at its address. The kernel accepts connections for one that is frozen.
func (w *watches) awaitDeath(ctx context.Context, m generation.Member) {
	for ; ctx.Err() == nil; _ = timeouts.Sleep(ctx, timeouts.Poll) {
		conn, err := (&net.Dialer{Timeout: timeouts.Request}).DialContext(ctx, "tcp", m.Store)
		if errors.Is(err, syscall.ECONNREFUSED) {
			send(ctx, w.dead, m.Process)
			return
		} else if err == nil {
			stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
			_, _ = io.Copy(io.Discard, conn)
			_, _ = stop(), conn.Close()
		}
	}
}

// stop ends all watches, and leaves the launcher with the last record.
func (w *watches) stop(last generation.Record) {
	w.cancel()
	w.running.Wait()
	if w.launcherRegistry != nil {
		ctx, cancel := context.WithTimeout(context.Background(), timeouts.Leave)
		defer cancel()
		w.tellLauncher(ctx, last.Encode())
	}
}

// tellLauncher replaces an older copy of the record. The job does not depend on the launcher's having one.
func (w *watches) tellLauncher(ctx context.Context, encoded []byte) {
	record, err := generation.Decode(encoded)
	if record.Ended() && !w.sawJobRun.Load() {
		return
	}
	var held []byte
	for older := (generation.Record{}); err == nil && older.Version < record.Version; {
		if held, err = w.launcherRegistry.CompareAndSet(ctx, held, encoded); err == nil {
			older, err = generation.Decode(held)
		}
	}
}

// send drops a value that may only follow from the end of ctx.
func send[T any](ctx context.Context, to chan<- T, value T) {
	if ctx.Err() == nil {
		select {
		case to <- value:
		case <-ctx.Done():
		}
	}
}
