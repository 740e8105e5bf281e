// Package c10d lets the ranks of a job, which are goroutines or processes,
// compute together through collectives, as torch.distributed does for Python.
//
// Each rank calls [Init], or is started by package launch, and gets a [Group]:
//
//	g, err := c10d.Init(ctx, c10d.Config{}) // reads RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT
//	if err != nil {
//		return err
//	}
//	defer g.Close()
//	x := []float32{1, 2, 3}
//	err = g.AllReduce(ctx, tensor.Of(x), c10d.Sum) // x now holds the sum over all ranks
//
// # Order
//
// All ranks of a group make the same collective calls in the same order. A
// call takes its place in that order when it is made; an Async one does so
// before it returns. Sends and receives progress apart
// from collectives and from each other, in order for each peer and tag.
//
// Any goroutine may call a Group. But a blocking collective that starts while
// another goroutine is inside one breaks the group with [ErrMismatch]. Give each
// goroutine a group from [Group.Split], or let one start all the calls with Async.
//
// # Memory
//
// A call owns its tensors until it returns, or until its [Work] is done. After
// that nothing touches them, even if the call failed. Tensors may be strided
// views or empty. Arguments may not overlap, except that in an all-gather or a
// reduce-scatter one may be exactly this rank's part of the other.
//
// Tensors may be on any device, and each result stays on its own tensor's. The
// Multi methods and [SyncParams] serve a rank that has several devices.
//
// # Errors
//
// Errors are of type [*OpError]. A call with bad arguments gets [ErrInvalid]
// and leaves the group usable. Any other failure, and the end of a call's
// context, breaks the group on every rank: the failing call says why and names
// the rank at fault, and later calls get [ErrAborted] wrapping that cause.
// The exception is a send or a receive that no peer has seen or matched when
// its context ends. It is withdrawn, and has no effect; see [Group.Recv].
package c10d
