// Package timeouts holds the fixed time limits with which ranks and launchers
// handle failures, the shortest first. Those of the C++ library are in
// csrc/core/timeouts.h.
package timeouts

import (
	"cmp"
	"context"
	"time"
)

const (
	// Tick is the interval at which the contexts of pending calls are checked, as in the C++ library.
	Tick = 20 * time.Millisecond
	// Poll is the interval of every other check that no event triggers. It spans several
	// ticks of the C++ library, so that a running call notices a deadline first.
	Poll = 100 * time.Millisecond
	// RootCause is how long a rank that has met the effect of a failure waits to
	// learn its cause. It spans several polls.
	RootCause = 500 * time.Millisecond
	// OtherRanks is how long a launcher leaves the other ranks alone after one has
	// failed, so that those which fail over a lost peer can say so.
	OtherRanks = time.Second
	// FinishSend is how long a send that its peer has seen may outlast its context, before it breaks the group.
	FinishSend = time.Second
	// SameRequest is how long after a request to stop a rank takes SIGINT for a copy of it.
	SameRequest = time.Second
	// LastCall is how long the first generation of an elastic job waits for one more member.
	LastCall = time.Second
	// Rejoin is how long a launcher gives a rank that was evicted and is stopped to come back, before it kills it.
	Rejoin = time.Second
	// MinHost is the shortest host timeout, since TCP's keep-alive counts in whole seconds.
	MinHost = time.Second
	// Leave bounds each thing that a leaving rank does for the others: revoking its
	// last will, deleting its keys, serving the store, and finalising MPI after a failure.
	Leave = 2 * time.Second
	// Answer is how long c10d top waits for a rank, before it shows it as silent.
	Answer = 2 * time.Second
	// Newcomer is how long the members of an elastic job wait for a newcomer, beyond the time that they expect.
	Newcomer = 2 * time.Second
	// Report is how long a rank may go on using the store after its group has failed
	// to form. It exceeds RootCause, which is spent within it.
	Report = 3 * time.Second
	// HoldStderr is the longest that a launcher holds back a rank's report of a lost
	// peer. It exceeds OtherRanks, so that the cause is printed first.
	HoldStderr = 3 * time.Second
	// Probe bounds each step in which c10d doctor tests a link. TCP asks three times within it.
	Probe = 4 * time.Second
	// LostPeer is how long a launcher whose ranks lost a peer waits for that peer to end,
	// and again for another node to say why. It exceeds OtherRanks, which that node spends first.
	LostPeer = 5 * time.Second
	// FinishReceive is how long a short receive that a send has matched may outlast its context, before it breaks the group.
	FinishReceive = 5 * time.Second
	// File bounds the writing of a flight record, and the closing of a file store.
	File = 5 * time.Second
	// Request bounds a launcher's request that the store answers at once.
	Request = 10 * time.Second
	// Host is the default of Config.HostTimeout, after which a silent host counts as vanished. It is
	// twice an outage that a job must survive, and leaves time to tell all ranks within 30 seconds.
	Host = 20 * time.Second
	// Handshake bounds the start of one connection to the store, on both sides.
	Handshake = 30 * time.Second
	// Boot is how long a rank with the default timeout waits for a store's host that answers nothing, and may be yet to start.
	Boot = 5 * time.Minute
	// FrozenWriter is how long a sharded save of an elastic job waits for an earlier generation's to end.
	FrozenWriter = 10 * time.Minute
	// MaxHost is the longest host timeout, which keeps within the kernel's limits for keep-alive.
	MaxHost = 24 * time.Hour
)

// Extend returns a context that ends d after ctx does, with the error of ctx.
func Extend(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = Sleep(later, d)
		cancel()
	})
	return extended{later, ctx}, func() {
		stop()
		cancel()
	}
}

type extended struct {
	context.Context
	parent context.Context
}

func (e extended) Err() error {
	if err := e.Context.Err(); err != nil {
		return cmp.Or(e.parent.Err(), err)
	}
	return nil
}

// Sleep waits for d or until ctx ends, and returns the error of ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
