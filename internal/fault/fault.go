// Package fault holds the kinds of error that package c10d exports, so that
// the packages below it can return them too.
package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/goc10d/goc10d/bindings"
)

// The kinds of error. Package c10d documents them.
var (
	ErrInvalid     = errors.New("invalid argument")
	ErrMismatch    = errors.New("ranks disagree")
	ErrPeerLost    = errors.New("peer lost")
	ErrAborted     = errors.New("group aborted")
	ErrClosed      = errors.New("group closed")
	ErrUnavailable = errors.New("unavailable")
)

// ErrFormat is the kind that package checkpoint exports.
var ErrFormat = errors.New("not a valid safetensors file")

// Newf returns an error that matches kind, and whose message is only the formatted one.
func Newf(kind error, format string, args ...any) error {
	return marked{fmt.Errorf(format, args...), kind}
}

type marked struct {
	error
	kind error
}

func (m marked) Unwrap() []error { return []error{m.kind, m.error} }

var kinds = map[bindings.Code]error{
	bindings.Invalid:     ErrInvalid,
	bindings.Mismatch:    ErrMismatch,
	bindings.PeerLost:    ErrPeerLost,
	bindings.Aborted:     ErrAborted,
	bindings.Closed:      ErrClosed,
	bindings.Unavailable: ErrUnavailable,
	bindings.Deadline:    context.DeadlineExceeded,
	bindings.Cancelled:   context.Canceled,
}

// FromLibrary makes an error of package bindings match its kind. Others pass unchanged.
func FromLibrary(err error) error {
	e, ok := errors.AsType[*bindings.Error](err)
	if !ok {
		return err
	}
	if e.Code == bindings.Deadline && e.Origin >= 0 {
		// Another rank's time ran out, which may have been just before ours.
		return Newf(ErrAborted, "%w: %s", context.DeadlineExceeded, e.Message)
	}
	// Internal, and any code that a newer library has added, breaks the group.
	return fmt.Errorf("%w: %s", cmp.Or(kinds[e.Code], ErrAborted), e.Message)
}

// IsEffect reports whether err may only follow from another rank's failure.
func IsEffect(err error) bool { return errors.Is(err, ErrPeerLost) || errors.Is(err, ErrAborted) }

// QuotesEffect is IsEffect for an error of which only the text is left.
func QuotesEffect(text string) bool {
	return strings.Contains(text, ErrPeerLost.Error()) || strings.Contains(text, ErrAborted.Error())
}

// IsRefusal reports whether the kind of err says that a call was turned down without starting. The
// error of a broken group wraps its cause, which may be another call's refusal.
func IsRefusal(err error) bool {
	return (errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnavailable)) && !errors.Is(err, ErrAborted)
}

// Withdrawal marks err as that of a transfer which has had no effect, and has left its group usable.
func Withdrawal(err error) error { return withdrawal{err} }

// IsWithdrawal reports whether err stems from [Withdrawal]. The error of a broken group may wrap one as its cause.
func IsWithdrawal(err error) bool {
	_, ok := errors.AsType[withdrawal](err)
	return ok && !errors.Is(err, ErrAborted)
}

type withdrawal struct{ error }

func (w withdrawal) Unwrap() error { return w.error }
