// Package kv holds what the memory, file and TCP stores share: their errors and limits, the edits
// that change a key, and the table of a store that lives in memory.
package kv

import "errors"

// Package store exports these errors, and says what each means.
var (
	ErrLimit  = errors.New("store limit exceeded")
	ErrLost   = errors.New("lost the connection to the store")
	ErrClosed = errors.New("store is closed")
	ErrToken  = errors.New("store token mismatch")
)
