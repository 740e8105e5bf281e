package bindings

import (
	"context"
	"time"
	"unsafe"
)

// Code classifies an [Error].
type Code int32

// The codes, numbered as in goc10d.h.
const (
	OK Code = iota
	Invalid
	Mismatch
	PeerLost
	Aborted
	Closed
	Unavailable
	Deadline
	Cancelled
	Internal
)

// Error is a failure that the library reported.
type Error struct {
	Code    Code
	Peer    int // the rank at fault, or -1
	Origin  int // the rank that met the error first, or -1 if that was this one
	Message string
}

func (e *Error) Error() string { return e.Message }

// Tensor describes memory. Its numbers are those of goc10d.h.
type Tensor struct {
	Data  unsafe.Pointer
	Count int
	DType uint8
	View  *View // nil for contiguous elements in host memory
}

// View is what few tensors have, kept apart so that the others are quick to copy.
type View struct {
	Layout                  []int64 // the shape and then the strides; nil for contiguous elements
	DeviceType, DeviceIndex int32
	Stream                  uintptr
}

// An Interrupt is asked every 20 ms or so by a call that waits. The call ends once Err, like that of
// a context, is not nil.
type Interrupt interface{ Err() error }

// Transfer describes a send or a receive.
type Transfer struct {
	ID        uint64
	Sending   bool
	Peer, Tag int
	Tensor    Tensor
}

const (
	// Withdrawn takes the place of the peer of a transfer that has been withdrawn.
	Withdrawn = -2
	// SendRecvID is the ID of the only transfer of a SendRecv.
	SendRecvID = 1<<64 - 1
)

// Store is the key-value store through which the ranks of a group find each other.
type Store interface {
	Set(ctx context.Context, key string, value []byte) error
	Get(ctx context.Context, key string) ([]byte, error)
}

// Config describes a rank's place in a new group.
type Config struct {
	Backend       string
	Rank, Size    int
	Timeout       time.Duration
	HostTimeout   time.Duration // for a peer's host to answer a connection; zero stands for the default
	Store         Store         // may be nil for all ranks of an MPI job
	Address       string        // an IP address at which other hosts reach this one, if one is known
	SkipCallCheck bool
}

func unavailable(message string) *Error {
	return &Error{Code: Unavailable, Peer: -1, Origin: -1, Message: message}
}

// A Rule holds the scalars of one step of an optimiser, which goc10d_rule explains.
type Rule struct {
	GradScale, GradDecay, ValueScale, StepSize float64
	Momentum, Gain                             float64
	Beta1, Beta2, Eps, SecondCorrection        float64
	Nesterov                                   bool
}

// A QuantizedBlock is a goc10d_quantized_block, which holds QuantizedBlockLen elements.
type QuantizedBlock [65]uint32

// QuantizedBlockLen is the number of elements that share a scale.
const QuantizedBlockLen = 256

// Features are those of goc10d_feature.
type Features struct{ Withdraws, HasTags, SharesMemory, OneAddressSpace, UsesMPI bool }
