// Package groupext gives the packages above c10d what they need of a group and users do not.
package groupext

import "time"

// Group extends a *c10d.Group.
type Group interface {
	// Timeout returns the limit of one call, as Init resolved it.
	Timeout() time.Duration
	// FirstFailure returns the first error that broke a group of the same Init, or kept one from forming, or else nil.
	FirstFailure() error
}

// Of takes a *c10d.Group. Package c10d sets it.
var Of func(group any) Group
