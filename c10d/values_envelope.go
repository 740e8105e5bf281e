package c10d

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/goc10d/goc10d/internal/facade/codec"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// An envelope is the first message of every value call. Its size is fixed, so that it can be received without knowing the
// value's length, and small enough for the fastest path of shared memory. A short value is inside it.
// A longer one follows as a second message, the body.
type envelope struct {
	call     valueCall
	length   int32 // of the value in bytes, or else one of the two constants below
	typeID   uint64
	argument int      // the root of a collective, or the tag of a send's body
	typeName [40]byte // for errors
	inline   [144]byte
}

const (
	nilLength    = -1
	failedLength = -2 // the rank could not encode its value

	maxValueBytes = 1 << 30
)

// valueCall says which call made an envelope. Its high bits tell an envelope from a program's own data.
type valueCall uint32

const (
	sendValue valueCall = 0xc10d7a00 + iota
	broadcastValue
	gatherValues
	allGatherValues
)

func (c valueCall) String() string {
	if c < sendValue || c > allGatherValues {
		return "a call on tensors"
	}
	return [...]string{"SendValue", "BroadcastValue", "GatherValues", "AllGatherValues"}[c-sendValue]
}

// Envelopes travel as a length and a dtype that programs hardly use, so the backend reports one that meets a tensor.
const envelopeElements = int(unsafe.Sizeof(envelope{}) / unsafe.Sizeof(complex128(0)))

func envelopeTensor(first *envelope, count int) tensor.Tensor {
	return tensor.Of(unsafe.Slice((*complex128)(unsafe.Pointer(first)), count*envelopeElements))
}

// explainEnvelope adds to a backend's mismatch what it cannot know: that one side was a value call.
func explainEnvelope(err error) error {
	shape := fmt.Sprintf("%d x %v", envelopeElements, tensor.Complex128)
	if !errors.Is(err, ErrMismatch) || !strings.Contains(err.Error(), " "+shape) {
		return err
	}
	peer, cause := blamed(err)
	return fault.Blame(peer, fmt.Errorf("%w (a Go value travels as %s, and value calls such as SendValue and RecvValue pair only with each other)", cause, shape))
}

func (e *envelope) hasBody() bool { return int(e.length) > len(e.inline) }

// label writes the call and the type on an envelope.
func label[T any](e *envelope, c *codec.Codec[T], call valueCall, argument int) {
	e.call, e.typeID, e.argument = call, c.ID, argument
	if copy(e.typeName[:], c.Name) < len(c.Name) {
		copy(e.typeName[len(e.typeName)-len("..."):], "...")
	}
}

// enclose encodes *v into an envelope, or else returns it as the body, which may be the memory of *v.
func enclose[T any](g *Group, e *envelope, c *codec.Codec[T], v *T) (body []byte, err error) {
	data, err := c.Encode(v)
	if err == nil && len(data) > maxValueBytes {
		err = fmt.Errorf("it takes %d bytes, and the limit is %d: send it as a tensor", len(data), maxValueBytes)
	}
	switch e.length = int32(len(data)); {
	case err != nil:
		e.length = failedLength
		return nil, invalid("rank %d cannot encode a %s: %w", g.rank, c.Name, err)
	case data == nil:
		e.length = nilLength
	case e.hasBody():
		return data, nil
	}
	copy(e.inline[:], data)
	return nil, nil
}

// checkEnvelope compares a peer's envelope with the call and the type that this rank expects.
func checkEnvelope[T any](g *Group, e *envelope, c *codec.Codec[T], call valueCall, peer int) (err error) {
	switch {
	case e.call != call || e.length < failedLength || e.length > maxValueBytes:
		err = fmt.Errorf("%w: rank %d expects %v, but rank %d is in %v", ErrMismatch, g.rank, call, peer, e.call)
	case e.typeID != c.ID:
		theirs := string(bytes.TrimRight(e.typeName[:], "\x00"))
		if theirs == c.Name {
			theirs = "another type of that name"
		}
		err = fmt.Errorf("%w: the value's type is %s on rank %d, but %s on rank %d", ErrMismatch, c.Name, g.rank, theirs, peer)
	default:
		return nil
	}
	return fault.Blame(peer, err)
}

// newBody returns the memory in which to receive an envelope's body, or nil if it has none.
func (e *envelope) newBody() []byte {
	if !e.hasBody() {
		return nil
	}
	return codec.Buffer(int(e.length))
}

// open decodes a peer's value into *v, from a checked envelope or from its body.
func open[T any](g *Group, e *envelope, c *codec.Codec[T], v *T, body []byte, peer int) (err error) {
	switch {
	case e.hasBody():
		err = c.Adopt(v, body)
	case e.length < 0:
		err = c.Decode(v, nil)
	default:
		err = c.Decode(v, e.inline[:e.length])
	}
	if err != nil {
		return fault.Blame(peer, fmt.Errorf("%w: rank %d cannot read the value of rank %d as a %s: %w", ErrMismatch, g.rank, peer, c.Name, err))
	}
	return nil
}
