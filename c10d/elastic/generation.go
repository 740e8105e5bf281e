package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// A Generation is one group of a job's members. [Run] closes it.
type Generation struct {
	*c10d.Group
	// Number counts the job's generations from 1. One that fails as it forms reaches no function.
	Number int

	member *member
}

// CheckMembers returns [ErrResize] if a member is to leave or, from a generation's second call on, if a process is
// waiting to join. It is collective, one small all-reduce, so all members get the same answer at the same step. Call it
// between steps, and return its error. The group stays usable, so the function may save a checkpoint first.
func (g *Generation) CheckMembers(ctx context.Context) error {
	resize, err := agree.Any(ctx, g.Group, g.member.wantsResize())
	if err != nil {
		return fmt.Errorf("elastic: CheckMembers: %w", err)
	}
	if g.member.watchdog.advance(stepping); resize {
		return ErrResize
	}
	return nil
}

// An assignment is this process's place in a generation.
type assignment struct {
	generation.Record
	rank     int
	hasState bool
	// ctx ends when the generation cannot go on.
	ctx context.Context //nolint:containedctx // it lasts as long as the assignment
}

// runGeneration runs this process's part in a generation, and leaves its group.
func (m *member) runGeneration(a assignment, fn func(context.Context, *Generation) error) (result generation.Result, err error) {
	ctx, interrupt := context.WithCancelCause(a.ctx)
	defer interrupt(nil)
	m.watchdog.begin()
	var g *c10d.Group
	conclude := sync.OnceFunc(func() {
		m.watchdog.end()
		result.Step, result.Ending = m.state.Step, endingOf(ctx, g, err)
		result.Stepped = m.watchdog.hasStepped() || result.Received && !m.watchdog.hasChecked() && result.Step > a.Step+1
		// A newcomer that fails before it has the state can only be at fault itself.
		if result.Ending == generation.Fatal && a.IsProbation() && !result.Stepped && (result.Received || a.hasState) {
			result.Ending = generation.Disputed
		}
		if errors.Is(context.Cause(ctx), errLateNewcomer) {
			result.Error = quote(context.Cause(ctx))
		} else if err != nil {
			result.Error = quote(err)
		}
	})
	defer conclude()
	// A failure that comes back at once gets time to pass.
	if a.Retries > 0 {
		if err := timeouts.Sleep(a.ctx, timeouts.Poll<<a.Retries); err != nil {
			return result, err
		}
	}
	if a.IsProbation() && a.rank == a.OldestRank() {
		m.watchdog.limit(m.patience(), m.stateBytes, interrupt)
	}
	name := strconv.Itoa(a.Number)
	m.server.DeleteAllExcept(name + "/")
	cfg := m.Group
	cfg.Rank, cfg.Size = a.rank, a.Size
	g, leave, err := m.join(ctx, cfg, a.Server, name)
	if err != nil {
		return result, err
	}
	defer func() {
		// This comes first, or the peers' reports of the abort could pass for its cause.
		if conclude(); result.Ending != generation.Finished && result.Ending != generation.Resized {
			g.Abort(err)
		}
		leave()
	}()
	if groupext.Of(g).Features().UsesMPI {
		return result, errMPI
	}

	m.watchdog.advance(receiving)
	if err := m.state.broadcast(ctx, g, &m.staging, a.Root, a.Step); err != nil {
		return result, err
	}
	result.Received = true
	// The function may rely on every member having the state, even before its first collective.
	if err := g.Barrier(ctx); err != nil {
		return result, err
	}
	if m.Group.Logger != nil {
		m.Group.Logger.Info("a generation has formed", "generation", a.Number, "rank", a.rank, "size", a.Size, "step", a.Step)
	}
	groupext.Of(g).SetGeneration(generation.Tag{Job: a.Job, Number: a.Number, Replicated: m.state.Tensors != nil})
	m.localRank.Store(new(g.LocalRank()))
	m.watchdog.advance(preparing)
	err = fn(ctx, &Generation{Group: g, Number: a.Number, member: m})
	if unsaved := groupext.Of(g).Finish(); unsaved != nil {
		err = errors.Join(err, unsaved)
	}
	return result, err
}

// join forms a group on a member's store. Once ctx ends, the group is aborted. Either way, leave must be called.
func (m *member) join(ctx context.Context, cfg c10d.Config, server generation.Member, name string) (_ *c10d.Group, leave func(), _ error) {
	client, err := m.open(ctx, server)
	if err != nil {
		return nil, nil, err
	}
	keepClient := context.AfterFunc(ctx, func() { _ = client.Close() }) // its server may be the one that froze
	// Keys of their own keep the groups apart.
	cfg.Store = rendezvous.Exclusive{Store: store.Prefixed(client, name), Local: client.LocalAddr(), LocalRank: m.localRank.Load()}
	g, err := c10d.Init(ctx, cfg)
	if err != nil {
		keepClient()
		return nil, nil, errors.Join(err, client.Close())
	}
	// Closing also ends the calls that have another context or a subgroup, as those of a checkpoint may.
	closeBoth := sync.OnceFunc(func() { _, _ = client.Close(), g.Close() }) // the next generation needs nothing of either
	keepGroup := context.AfterFunc(ctx, func() {
		g.Abort(context.Cause(ctx)) // or Close would wait for a background save that a frozen peer holds up
		closeBoth()
	})
	return g, func() {
		closeBoth()
		_, _ = keepClient(), keepGroup()
	}, nil
}

// open connects to a member's store, and takes a failure for the loss of that member.
func (m *member) open(ctx context.Context, server generation.Member) (*store.Client, error) {
	// A member listens before it joins, so silence means a firewall or a vanished host.
	ctx, cancel := context.WithTimeout(ctx, min(m.Group.Timeout, m.Group.HostTimeout))
	defer cancel()
	client, err := m.dial(ctx, server)
	if err != nil {
		return nil, fault.Newf(c10d.ErrPeerLost, "elastic: reaching %s: %w", server.Name, err)
	}
	return client, nil
}

// quote shortens an error for the record.
func quote(err error) string { return fmt.Sprintf("%.1000v", err) }

// endingOf tells an error of the program's own from one that a peer or a link has caused. It asks the
// groups, since a program may reword their errors, and may have errors of its own that look like them.
// Once the generation is known to be broken, any error may follow from that.
func endingOf(ctx context.Context, g *c10d.Group, err error) generation.Ending {
	switch {
	case err == nil:
		return generation.Finished
	case isOnlyResize(err):
		return generation.Resized
	case ctx.Err() != nil:
		return generation.Interrupted
	}
	failure := err // Until there is a group, no code of the program has run.
	if g != nil {
		failure = cmp.Or(groupext.Of(g).FirstFailure(), g.Err())
	}
	if failure == nil && fault.IsWithdrawal(err) { // its deadline has left the group usable
		failure = err
	}
	call, isCall := errors.AsType[*c10d.OpError](failure)
	switch {
	case isCall && call.Op == "Abort", errors.Is(failure, c10d.ErrMismatch): // this rank's own doing
		return generation.Fatal
	case fault.IsEffect(failure), isCall && errors.Is(failure, context.DeadlineExceeded):
		return generation.Interrupted
	}
	return generation.Fatal
}

// isOnlyResize does not pass over an error that was joined to ErrResize, such as that of a last save.
func isOnlyResize(err error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // it walks the tree itself
	case interface{ Unwrap() error }:
		return isOnlyResize(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(wrapper.Unwrap(), func(err error) bool { return !isOnlyResize(err) })
	}
	return errors.Is(err, ErrResize)
}
