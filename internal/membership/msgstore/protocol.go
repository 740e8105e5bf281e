// Package msgstore is a store that rank 0 keeps and the others reach by messages.
// It serves ranks that can talk already, as under mpirun, but have no address.
package msgstore

import (
	"context"
	"sync"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/tensor"
)

// Messenger is the part of a c10d.Group that the store uses.
type Messenger interface {
	Rank() int
	Size() int
	Send(ctx context.Context, t tensor.Tensor, peer, tag int) error
	Recv(ctx context.Context, t tensor.Tensor, peer, tag int) (from int, err error)
}

// Open returns the store. Before m is closed, drain must be called: on rank 0 it
// serves until the others have left, and elsewhere it waits for the replies that
// are due, in both cases at most until ctx ends.
func Open(m Messenger) (s store.Store, drain func(ctx context.Context)) {
	if m.Rank() != server {
		client := NewClient(m)
		return client, client.Close
	}
	s = store.NewMemory()
	var serving sync.WaitGroup
	if m.Size() > 1 {
		serving.Go(func() { Serve(m, s) })
	}
	return s, func(ctx context.Context) { waitFor(ctx, serving.Wait) }
}

const (
	anySource = -1
	server    = 0
	// requestTag starts every request. The reply comes on the call's own tag.
	requestTag = 0
)

type method int

const (
	set method = iota
	get
	add
	compareAndSet
	wait
	check
	remove
	// withdraw makes the call with its tag answer at once. It has no reply of its own.
	withdraw
)

type request struct {
	Method          method
	Keys            []string
	Value, Expected []byte
	Delta           int64
}

type reply struct {
	Value  []byte
	Number int64
	Yes    bool
	Err    string
	// Limit keeps the one kind of error that a store in memory has.
	Limit bool
}
