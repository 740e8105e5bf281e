// Package vigil lets processes that share a TCP store learn of each other's death.
package vigil

import "context"

// Keep waits in the background for key, until end is called, and calls onSet with its value. If
// this process dies or closes its client before then, our server stores will under key, unless
// that is set already. PyTorch's server does not.
//
// It needs a *store.Client, with or without prefixes, and takes a connection of its own; other
// stores give [errors.ErrUnsupported]. The context governs this call only.
//
// Package store assigns it, which keeps it out of that package's API.
var Keep func(ctx context.Context, store any, key string, will []byte, onSet func(value []byte)) (end func(), err error)
