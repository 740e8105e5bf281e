package c10d

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/bindings"
)

// An adapter gives a Group one way to call the C++ library and a [Backend].
type adapter interface {
	fmt.Stringer
	traits() traits
	// run performs a collective. The library learns of the end of ctx through the interrupt.
	run(ctx context.Context, interrupt bindings.Interrupt, call *Call) error
	// translate gives an error of a call the kinds of this package.
	translate(err error) error
	// checkPresent returns an error once the peer is known to have died, left or given up.
	// For AnySource it does once any peer has died or given up.
	checkPresent(peer int) error
	// expire may break the group over a deadline that passed while waiting for the peer, and
	// return the group's first failure, which names the rank that the peer waits for.
	expire(peer int, while string) error
	// end makes the running calls return, and leaves the group. It is called once, as [Backend.Close] is.
	// If it frees what the drivers use, it first calls awaitDrivers.
	end(cause error, awaitDrivers func()) error
}

// traits are what a Group must know of its backend.
type traits struct {
	bindings.Features
	aloneOnHost, aloneOnDevices int // see [groupext.Group.AloneBytes]

	knowsPresence      bool // checkPresent notices a death
	waitsForEvents     bool // a call waits for its events, in place of its tensors' streams
	closesConcurrently bool // several groups may end at once
}

// runOn keeps a call to the library on the stack, which it would leave through an interface.
func runOn(ctx context.Context, backend adapter, interrupt bindings.Interrupt, call *Call) error {
	if library, ok := backend.(*native); ok {
		return library.run(ctx, interrupt, call)
	}
	return backend.run(ctx, interrupt, new(*call))
}

// custom adapts a backend from [Config.NewBackend].
type custom struct{ backend Backend }

// withdrawer is the optional method that [Backend] describes.
type withdrawer interface {
	PostContext(ctx context.Context, call Call, done func(peer int, err error)) error
}

func joinCustom(ctx context.Context, m Membership, newBackend func(context.Context, Membership) (Backend, error)) (adapter, error) {
	backend, err := newBackend(ctx, m)
	switch {
	case err != nil:
		return nil, err
	case backend == nil:
		return nil, invalid("Config.NewBackend returned neither a backend nor an error")
	}
	return custom{backend}, nil
}

func (c custom) String() string {
	if named, ok := c.backend.(fmt.Stringer); ok {
		return named.String()
	}
	return "custom"
}

// Nothing is known of the cost of a call, so it is taken for that of the library's slowest.
func (c custom) traits() traits {
	_, withdraws := c.backend.(withdrawer)
	return traits{aloneOnHost: 4 << 20, aloneOnDevices: 4 << 20, Features: bindings.Features{Withdraws: withdraws, HasTags: true}}
}

func (c custom) run(ctx context.Context, _ bindings.Interrupt, call *Call) error {
	return c.backend.Run(ctx, *call)
}

func (c custom) checkPresent(peer int) error {
	if watched, ok := c.backend.(interface{ Err() error }); ok && peer == AnySource {
		return watched.Err()
	}
	return nil
}

func (custom) translate(err error) error         { return err }
func (custom) expire(int, string) error          { return nil }
func (c custom) end(cause error, _ func()) error { return c.backend.Close(cause) }
