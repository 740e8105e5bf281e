package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/generation"
	"github.com/goc10d/goc10d/internal/groupext"
	"github.com/goc10d/goc10d/internal/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// A Generation is one group of a job's members. [Run] closes it.
type Generation struct {
	*c10d.Group
	// Number counts the job's generations from 1. One that fails as it forms reaches no function.
	Number int

	wantsResize func() bool
}

// CheckMembers returns [ErrResize] if a process is waiting to join or a member is to leave. It is
// collective, one small all-reduce, so all members get the same answer at the same step. Call it between
// steps, and return its error. The group stays usable, so the function may save a checkpoint first.
func (g *Generation) CheckMembers(ctx context.Context) error {
	resize, err := agree.Any(ctx, g.Group, g.wantsResize())
	if err != nil {
		return fmt.Errorf("elastic: CheckMembers: %w", err)
	}
	if resize {
		return ErrResize
	}
	return nil
}

// An assignment is this process's place in a generation.
type assignment struct {
	generation.Record
	rank int
	// ctx ends when the generation cannot go on.
	ctx context.Context //nolint:containedctx // it lasts as long as the assignment
}

// take runs this process's part in a generation, and leaves its group.
func (m *member) take(a assignment, fn func(context.Context, *Generation) error) (result generation.Result, err error) {
	var g *c10d.Group
	conclude := sync.OnceFunc(func() {
		result.Step, result.Ending = m.state.Step, endingOf(a.ctx, g, err)
		if err != nil {
			result.Error = fmt.Sprintf("%.1000v", err)
		}
	})
	defer conclude()
	// A failure that comes back at once gets time to pass.
	if a.Retries > 0 {
		if err := timeouts.Sleep(a.ctx, timeouts.Poll<<a.Retries); err != nil {
			return result, err
		}
	}
	// Keys of their own keep generations apart.
	prefix := strconv.Itoa(a.Number)
	m.server.DeleteAllExcept(prefix + "/")
	dialing, cancel := context.WithTimeout(a.ctx, m.Group.Timeout)
	client, err := m.dial(dialing, a.Server)
	if cancel(); err != nil {
		return result, fault.Newf(c10d.ErrPeerLost, "elastic: reaching %s: %w", a.Server.Name, err)
	}
	defer context.AfterFunc(a.ctx, func() { _ = client.Close() })() // its server may be the one that froze

	cfg := m.Group
	cfg.Store = rendezvous.Exclusive{Store: store.Prefixed(client, prefix), Local: client.LocalAddr()}
	cfg.Rank, cfg.Size = a.rank, a.Size
	if g, err = c10d.Init(a.ctx, cfg); err != nil {
		return result, errors.Join(err, client.Close())
	}
	// Closing also ends the calls that have another context or a subgroup, as those of a checkpoint may.
	leave := sync.OnceFunc(func() { _, _ = client.Close(), g.Close() }) // the next generation needs nothing of either
	defer context.AfterFunc(a.ctx, func() {
		g.Abort(context.Cause(a.ctx)) // or Close would wait for a background save that a frozen peer holds up
		leave()
	})()
	defer func() {
		// This comes first, or the peers' reports of the abort could pass for its cause.
		if conclude(); result.Ending == generation.Interrupted || result.Ending == generation.Fatal {
			g.Abort(err)
		}
		leave()
	}()
	if strings.HasSuffix(g.Backend(), "mpi") {
		return result, errMPI
	}

	if err := m.state.broadcast(a.ctx, g, &m.staging, a.Root, a.Step); err != nil {
		return result, err
	}
	result.Received = true
	// The function may rely on every member having the state, even before its first collective.
	if err := g.Barrier(a.ctx); err != nil {
		return result, err
	}
	if m.Group.Logger != nil {
		m.Group.Logger.Info("a generation has formed", "generation", a.Number, "rank", a.rank, "size", a.Size, "step", a.Step)
	}
	tag := generation.Tag{Job: a.Job, Number: a.Number, Replicated: m.state.Tensors != nil}
	err = fn(generation.WithTag(a.ctx, tag), &Generation{Group: g, Number: a.Number, wantsResize: m.wantsResize})
	if unsaved := groupext.Of(g).Finish(); unsaved != nil {
		err = errors.Join(err, unsaved)
	}
	return result, err
}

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
