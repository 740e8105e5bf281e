// Package groupext gives the packages above c10d what they need of a group and users do not.
package groupext

import (
	"context"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/membership/generation"
)

// Group extends a *c10d.Group.
type Group interface {
	// Timeout returns the limit of one call, as Init resolved it.
	Timeout() time.Duration
	// Generation returns what SetGeneration gave any group of the same Init.
	Generation() generation.Tag
	// SetGeneration is called before the group is handed to the program.
	SetGeneration(generation.Tag)
	// Features are those of the backend. Policy goes by them, and never by its name.
	Features() bindings.Features
	// AloneBytes is the size from which a collective of its own costs a tensor less than being packed with others.
	AloneBytes(onHost bool) int
	// BeginCompound makes all that happens until end count as one blocking collective, so that another goroutine's
	// breaks the group. Its own collectives take the returned context, or one derived from it.
	BeginCompound(ctx context.Context, op string) (_ context.Context, end func())
	// FirstFailure returns the first error that broke a group of the same Init, or kept one from forming, or else nil.
	FirstFailure() error
	// NeverWithdraw makes the end of a started transfer's context break the group. It is for a protocol that
	// cannot go on anyway, whose ranks then all learn of the deadline and of the rank at fault. It comes before any transfer.
	NeverWithdraw()
	// OnClose has the Close of this group, and that of the group from Init, first call finish and return its error.
	// The context ends after the timeout, or soon after either group has broken. Any goroutine may call finish, repeatedly.
	OnClose(finish func(context.Context) error) (remove func())
	// Finish does that first part of Close alone, for a rank that is about to abort.
	Finish() error
	// Activity says which calls are running, and for whom they wait. A call that hangs does not block it.
	Activity() flight.Activity
}

// Holder is embedded in c10d.Group, to whose exported methods it adds nothing.
type Holder struct{ group Group }

// Hold is the inverse of [Of].
func Hold(g Group) Holder { return Holder{g} }

func (h Holder) extension() Group { return h.group }

// Of returns the extension of a *c10d.Group.
func Of(g interface{ extension() Group }) Group { return g.extension() }
