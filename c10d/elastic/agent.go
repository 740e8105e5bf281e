package elastic

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// An agent speaks to the registry for a member, in the background, so that it can evict others
// while the program runs. What it writes there is for [generation.Process] to decide.
type agent struct {
	*member
	// assignments is closed when the agent has ended. Each must be answered on results.
	assignments chan assignment
	results     chan generation.Result
	stop        func()
	gaveUp      bool // on telling the registry that the member leaves
	staysToSave atomic.Bool

	process *generation.Process
	record  generation.Record
	encoded []byte
	last    generation.Result
	err     error // why it has ended, if the record does not say

	watches     watches
	revoke      func()                  // the member's lease
	cancel      context.CancelCauseFunc // the running generation's context
	lastCall    <-chan time.Time
	overdue     <-chan time.Time // set while the next generation is awaited
	evictionDue <-chan time.Time // set while only newcomers hold it up
}

func startAgent(caller context.Context, m *member) *agent {
	a := &agent{
		member: m, assignments: make(chan assignment, 1), results: make(chan generation.Result, 1),
		process: generation.NewProcess(m.self, m.settings, m.state.Step), revoke: func() {}, cancel: func(error) {},
	}
	// The agent outlasts the caller's context by a moment, to tell the others that it has left.
	ctx, cancel := timeouts.Extend(caller, timeouts.Leave)
	var running sync.WaitGroup
	running.Go(func() {
		defer close(a.assignments)
		a.watches.start(ctx, m.Registry, m.launcherRegistry)
		a.err = a.run(ctx, caller)
		a.revoke()
		a.watches.stop(a.record)
		if caller.Err() != nil {
			a.err = fmt.Errorf("elastic: %w", context.Cause(caller))
		}
	})
	a.stop = func() {
		cancel()
		running.Wait()
		a.cancel(nil)
	}
	return a
}

// next waits for an assignment. A member that is to leave waits only a moment for the registry to hear of it.
func (a *agent) next() (assigned assignment, ok bool) {
	for leave, overdue := a.Leave, (<-chan time.Time)(nil); ; {
		select {
		case assigned, ok = <-a.assignments:
			return assigned, ok
		case <-leave:
			leave, overdue = nil, time.After(timeouts.Leave)
		case <-overdue:
			if overdue = time.After(timeouts.Leave); a.staysToSave.Load() {
				continue
			}
			a.gaveUp = true
			a.stop()
			return assignment{}, false
		}
	}
}

// reportPanic ends the job, or a probation, before the panic ends this process, which the others would take for a death.
func (a *agent) reportPanic() {
	a.results <- generation.Result{Ending: generation.Fatal, Error: "its function panicked", Received: true, Stepped: a.watchdog.hasStepped()}
	select {
	case <-a.assignments:
	case <-time.After(timeouts.Leave):
	}
}

// run returns when the job has ended or the member has left it. If the registry is lost, it
// returns at once, and a running generation goes on for as long as it can.
func (a *agent) run(ctx, caller context.Context) error {
	p, leave, abandon := a.process, a.Leave, caller.Done()
	for err := a.renew(ctx); ; {
		if err != nil {
			return fmt.Errorf("elastic: the registry: %w", err)
		}
		r := a.record
		if p.Observe(r); r.Version > 0 && r.Settings != a.settings {
			p.Withdraw(fmt.Sprintf("%v: %s", c10d.ErrMismatch, r.Difference(a.settings)))
		}
		if a.follow(caller); caller.Err() != nil && p.Running() { // the others need not wait for its function
			p.Leaving, p.Abandoning = true, true
			p.Exit(generation.Result{Ending: generation.Interrupted})
		}
		if !p.Running() && r.Ended() || p.HasLeft(r) {
			return nil
		}
		if next, changed := p.Propose(r); changed {
			err = a.write(ctx, next)
		} else if p.IsExpired() && !p.Running() {
			err = a.renew(ctx)
		} else {
			select {
			case encoded := <-a.watches.records:
				err = a.read(encoded)
			case lease := <-a.watches.expired:
				p.Expire(lease)
			case process := <-a.watches.dead:
				p.Bury(process)
			case v := <-a.watches.tried:
				a.endTrial(v)
			case <-a.evictionDue:
				for _, m := range r.LateNewcomers() {
					p.Expire(m.Lease)
				}
			case err = <-a.watches.failed:
			case a.last = <-a.results:
				a.exit(caller)
			case <-leave:
				p.Leaving, leave = true, nil
			case <-abandon:
				p.Leaving, p.Abandoning, abandon = true, true, nil
			case <-a.lastCall:
				p.LastCall = true
			case <-a.overdue:
				a.overdue = time.After(0) // again, if another member writes first
				err = a.write(ctx, generation.GiveUp(r, a.Group.Timeout))
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
}

// follow does what the record asks of this member.
func (a *agent) follow(caller context.Context) {
	p, r := a.process, a.record
	a.hasNewcomer.Store(r.Phase == generation.Active && r.HasRoomForNewcomer())
	a.staysToSave.Store(p.StaysToSave(r))
	a.watchdog.suspend(r.NeedsNewcomers())
	if rank, ok := p.Enter(r); ok {
		ctx, cancel := context.WithCancelCause(caller)
		a.cancel = cancel
		a.assignments <- assignment{r, rank, p.HasState(), ctx}
	}
	if p.MustExit(r) {
		a.cancel(fmt.Errorf("%w: the generation has lost a member or a link", c10d.ErrAborted))
	}
	if p.Running() || r.Phase == generation.Active {
		a.overdue = nil
	} else if a.overdue == nil {
		a.overdue = time.After(a.Group.Timeout)
	}
	if p.Running() || p.Self.Standing != generation.Established || len(r.LateNewcomers()) == 0 {
		a.evictionDue = nil
	} else if a.evictionDue == nil {
		a.evictionDue = time.After(timeouts.Newcomer + a.watchdog.usual(stepping))
	}
	a.watches.keep(a.tasks())
}

// tasks returns what the record asks this member to do in the background, by name.
func (a *agent) tasks() map[string]func(context.Context) {
	p, r, w := a.process, a.record, &a.watches
	tasks := map[string]func(context.Context){}
	leases := []string{p.Self.Lease}
	if watched, ok := p.Watched(r); ok {
		leases = append(leases, watched)
	}
	for _, lease := range leases {
		tasks["lease "+lease] = func(ctx context.Context) { w.awaitExpiry(ctx, lease) }
	}
	for _, m := range r.Absent {
		if r.AwaitsState() && p.TrustsRefusal(m) {
			tasks["absent "+m.Process] = func(ctx context.Context) { w.awaitDeath(ctx, m) }
		}
	}
	if t, ok := p.Trial(r); ok {
		tasks[t.Name] = func(ctx context.Context) { a.try(ctx, t, w.tried) }
	}
	return tasks
}

// endTrial does not try again after a mismatch, which no member can have caused.
func (a *agent) endTrial(v trialResult) {
	switch {
	case v.err == nil:
		a.process.EndTrial(v.trial, "")
	case errors.Is(v.err, c10d.ErrMismatch):
		a.process.Withdraw(quote(v.err))
	default:
		a.process.EndTrial(v.trial, quote(v.err))
	}
}

// exit takes the result of a generation. A member that comes back, and fails before it has the state, only leaves.
func (a *agent) exit(caller context.Context) {
	a.cancel(nil)
	p, result := a.process, a.last
	p.Abandoning = p.Abandoning || caller.Err() != nil || result.Ending == generation.Fatal
	p.Leaving = p.Leaving || p.Abandoning || a.isAskedToLeave()
	if result.Ending == generation.Fatal && !result.Received && !p.HasState() && p.Self.Standing == generation.Established {
		result.Ending = generation.Interrupted
	}
	p.Exit(result)
}

// renew takes a new lease, at the start and after an eviction.
func (a *agent) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, a.Group.Timeout)
	defer cancel()
	lease := rand.Text()
	revoke, err := a.Registry.KeepAlive(ctx, lease, a.Silence)
	if err != nil {
		return fmt.Errorf("taking a lease: %w", err)
	}
	a.revoke()
	a.revoke = revoke
	a.process.Renew(lease)
	return nil
}

func (a *agent) write(ctx context.Context, next generation.Record) error {
	ctx, cancel := context.WithTimeout(ctx, a.Group.Timeout)
	defer cancel()
	held, err := a.Registry.CompareAndSet(ctx, a.encoded, next.Encode())
	if err != nil {
		return err
	}
	version := a.record.Version
	if err := a.read(held); err != nil || a.record.Version > version {
		return err
	}
	return errors.New("the job's record has been deleted or replaced")
}

// read passes over a record that is older than the answer to a write.
func (a *agent) read(encoded []byte) error {
	if bytes.Equal(encoded, a.encoded) {
		return nil
	}
	r, err := generation.Decode(encoded)
	if err != nil || r.Version <= a.record.Version {
		return err
	}
	if r.Number != a.record.Number {
		a.overdue, a.evictionDue = nil, nil
	}
	if !r.Ended() {
		a.watches.sawJobRun.Store(true)
	}
	if r.Phase == generation.Starting {
		a.lastCall = time.After(min(timeouts.LastCall, a.Group.Timeout/2))
	}
	a.record, a.encoded = r, encoded
	return nil
}

// outcome returns the result of Run, given that of the last generation.
func (a *agent) outcome(last error) error {
	select {
	case a.last = <-a.results: // the agent ended first
		a.process.Exit(a.last)
	default:
	}
	r := a.record
	reason, isRejected := r.RejectionOf(a.self.Process)
	switch {
	case isRejected:
		kinds := []error{ErrRejected, last}
		if a.last.Ending != generation.Fatal && a.last.Ending != generation.Disputed {
			kinds = kinds[:1]
		}
		if strings.Contains(reason, c10d.ErrMismatch.Error()) {
			kinds = append(kinds, c10d.ErrMismatch)
		}
		return fault.Newf(errors.Join(kinds...), "%v: %s", ErrRejected, reason)
	case r.Version > 0 && r.Settings != a.settings: // the job has ended
		return fmt.Errorf("elastic: %w: %s", c10d.ErrMismatch, r.Difference(a.settings))
	case a.last.Ending == generation.Fatal, a.last.Ending == generation.Disputed && a.process.Leaving:
		return last
	case r.Phase == generation.Failed && !a.process.Leaving:
		kind := map[generation.FailureKind]error{generation.StateLost: ErrStateLost, generation.TimedOut: context.DeadlineExceeded}[r.Failure.Kind]
		return fault.Newf(errors.Join(c10d.ErrAborted, kind), "elastic: the job has failed: %s", r.Failure.Message)
	case a.gaveUp, a.process.HasFinished(r) && r.Phase == generation.Succeeded:
		return nil
	case a.process.HasFinished(r) && r.Phase == generation.Active && errors.Is(a.err, store.ErrLost):
		return nil
	case a.err != nil:
		return a.err
	case a.process.Leaving:
		return nil
	}
	return ErrFinished
}
