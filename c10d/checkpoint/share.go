package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/fault"
)

// kinds are the errors that keep their identity on the way to another rank.
var kinds = []error{ErrFormat, fs.ErrNotExist, fs.ErrPermission, c10d.ErrInvalid, c10d.ErrMismatch, c10d.ErrUnavailable}

type outcome struct {
	Failure string
	Kind    int // an index in kinds, or -1
}

// share returns on every rank the failure of the lowest rank that had one.
func share(ctx context.Context, g *c10d.Group, failure error) error {
	var mine outcome
	if failure != nil {
		mine = outcome{failure.Error(), slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(failure, kind) })}
	}
	outcomes, err := c10d.AllGatherValues(ctx, g, mine)
	if err != nil {
		return errors.Join(failure, err)
	}
	rank := slices.IndexFunc(outcomes, func(o outcome) bool { return o.Failure != "" })
	switch {
	case rank < 0:
		return nil
	case rank == g.Rank():
	case outcomes[rank].Kind < 0:
		failure = errors.New(outcomes[rank].Failure)
	default:
		failure = fault.Newf(kinds[outcomes[rank].Kind], "%s", outcomes[rank].Failure)
	}
	if rank > 0 {
		return fmt.Errorf("rank %d: %w", rank, failure)
	}
	return failure
}
