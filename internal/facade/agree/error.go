package agree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// Error returns on every rank the error of the lowest rank that has one, and names that rank unless it
// is rank 0. An ended context counts as an error. The ranks get a moment to agree on it, which keeps the group usable.
func Error(ctx context.Context, g Group, mine error) error {
	if mine = cmp.Or(mine, ctx.Err()); mine != nil && g.Rank() > 0 {
		mine = fmt.Errorf("rank %d: %w", g.Rank(), mine)
	}
	ctx, cancel := timeouts.Extend(ctx, timeouts.RootCause)
	defer cancel()
	_, err := Ints(ctx, g, 0, mine)
	return err
}

// Ints returns every rank's number, or else the error of the lowest rank that has one. On the other
// ranks that error has the same text and kinds, and blames the rank that it came from.
func Ints(ctx context.Context, g Group, number int, mine error) ([]int, error) {
	if fault.IsEffect(mine) { // Another group has broken, and the peers must not go on as if none had.
		return nil, Break(mine, g)
	}
	var text []byte
	if mine != nil {
		text = fmt.Appendf(nil, "%.*v", maxTextRunes, mine)
	}
	all := make([]int, 2*g.Size())
	if err := g.AllGather(ctx, tensor.Of(all), tensor.Of([]int{number, int(statusOf(mine, len(text)))})); err != nil {
		return nil, withOwn(mine, err)
	}
	failed, failure := fault.NoRank, succeeded
	for rank := range g.Size() {
		s := status(all[2*rank+1])
		if !s.isValid() {
			return nil, Break(fault.Blame(rank, fmt.Errorf("%w: rank %d is in an AllGather, and rank %d in another call",
				fault.ErrMismatch, rank, g.Rank())), g)
		}
		if all[rank] = all[2*rank]; s != succeeded && failure == succeeded {
			failed, failure = rank, s
		}
	}
	if failure == succeeded {
		return all[:g.Size()], nil
	}

	if failed != g.Rank() {
		text = make([]byte, failure.textBytes())
	}
	if err := g.Broadcast(ctx, tensor.Of(text), failed); err != nil {
		return nil, withOwn(mine, err)
	}
	if failed == g.Rank() {
		return nil, mine
	}
	return nil, fault.Blame(failed, peerError{string(text), failure})
}

func withOwn(mine, err error) error {
	if mine == nil {
		return err
	}
	return errors.Join(mine, err)
}

// kinds are the errors that keep their identity on the way to another rank.
var kinds = []error{
	fault.ErrInvalid, fault.ErrMismatch, fault.ErrUnavailable, fault.ErrFormat,
	fault.ErrClosed, context.DeadlineExceeded, context.Canceled,
	fs.ErrNotExist, fs.ErrPermission, syscall.ENOSPC,
}

// A status describes a rank's error. From the top it holds a constant that tells it from a program's own
// data, a bit for failure, a bit for each of the kinds, and the length of the text.
type status int64

const (
	lengthBits          = 16
	maxTextRunes        = 1<<lengthBits/4 - 1
	failedBit    status = 1 << 31
	succeeded    status = 0x61677265 << 32
)

func statusOf(err error, textBytes int) status {
	if err == nil {
		return succeeded
	}
	s := succeeded | failedBit | status(textBytes)
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			s |= 1 << (lengthBits + i)
		}
	}
	return s
}

func (s status) isValid() bool { return s>>32 == succeeded>>32 }

func (s status) textBytes() int { return int(s & (1<<lengthBits - 1)) }

// A peerError is what arrives of another rank's error.
type peerError struct {
	text   string
	status status
}

func (e peerError) Error() string { return e.text }

func (e peerError) Is(target error) bool {
	i := slices.Index(kinds, target)
	return i >= 0 && e.status&(1<<(lengthBits+i)) != 0
}
