package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/training/safetensors"
)

// loading is collective for the loads. Jobs start afresh on fs.ErrNotExist, so the error
// matches that only if it is an absence, and not because the cause of a broken group does.
func loading(ctx context.Context, g *c10d.Group, path string, run func(call) error) error {
	return collective(ctx, g, "loading", path, func(c call) error {
		err := run(c)
		if _, isAbsence := errors.AsType[absence](err); errors.Is(err, fs.ErrNotExist) && (!isAbsence || g.Err() != nil) {
			return notAbsence{err}
		}
		return err
	})
}

// An absence is this rank's failure to open, once all ranks are known to have found nothing.
type absence struct{ error }

func (a absence) Unwrap() error { return a.error }

// A notAbsence matches all that its error does, but for fs.ErrNotExist.
type notAbsence struct{ error }

func (n notAbsence) Is(target error) bool {
	return !errors.Is(target, fs.ErrNotExist) && errors.Is(n.error, target)
}

func (n notAbsence) As(target any) bool { return errors.As(n.error, target) }

const (
	// maxOpenings bounds the tries while another job keeps saving. One fails only if a commit falls between two ranks' openings.
	maxOpenings = 100
	// maxRepeats is how often the ranks may find just what they found before. One repeat can be chance, if saves alternate between two files.
	maxRepeats = 3
	// noCheckpoint is the number of a rank that finds nothing.
	noCheckpoint = 0
)

// openOnAll returns the same save on every rank. Its files stay open, so a later save cannot change it.
func openOnAll(c call, path string) (*safetensors.Checkpoint, error) {
	var before []int
	for openings, repeats := 1, 0; ; openings++ {
		opened, failure := safetensors.Open(path)
		id, mine := noCheckpoint, unlessAbsent(failure)
		if failure == nil {
			id = int(hashBytes([]byte(opened.ID), 0) | 1)
		}
		ids, err := c.allGather(id, mine)
		other := slices.IndexFunc(ids, func(id int) bool { return id != ids[0] })
		switch {
		case err == nil && other < 0 && failure == nil:
			return opened, nil
		case err == nil && other < 0:
			return nil, absence{failure}
		case failure == nil:
			_ = opened.Close() // it was only read
		}
		if err != nil {
			return nil, err
		}
		if repeats++; !slices.Equal(ids, before) {
			before, repeats = ids, 0
		}
		if repeats == maxRepeats || openings == maxOpenings {
			return nil, fmt.Errorf("%w: ranks 0 and %d find different checkpoints, or only one finds any, in each of %d tries: all must see one folder",
				c10d.ErrMismatch, other, openings)
		}
	}
}

// openOnRoot returns rank 0's file there, and nil on the other ranks. Those look only if rank 0 finds
// nothing, since a restart may have given rank 0 to a host other than the one that has the file.
func openOnRoot(c call, path string) (file *safetensors.Checkpoint, failure error) {
	if c.isRoot() {
		file, failure = safetensors.OpenFile(path)
	}
	isAbsent, err := c.any(failure != nil, unlessAbsent(failure))
	if err != nil || !isAbsent {
		return closeIfFailed(file, err)
	}

	hasFile := 0
	if !c.isRoot() {
		if file, failure = openIfNamed(path); !errors.Is(failure, fs.ErrNotExist) {
			hasFile = 1
		}
		if file != nil {
			_, file = file.Close(), nil // it was only read
		}
	}
	all, err := c.allGather(hasFile, nil)
	if err != nil {
		return nil, err
	}
	finder := slices.Index(all, 1)
	if finder < 0 {
		return nil, absence{failure}
	}
	if failure = nil; c.isRoot() { // another job may have saved meanwhile
		if file, failure = safetensors.OpenFile(path); errors.Is(failure, fs.ErrNotExist) {
			failure = misfit("rank 0 finds nothing at its path, but rank %d finds something at its own: Load reads rank 0's file, so copy the checkpoint there", finder)
		}
	}
	return closeIfFailed(file, c.agree(failure))
}

// openIfNamed is for a rank other than 0, which need not pass a path.
func openIfNamed(path string) (*safetensors.Checkpoint, error) {
	if path == "" {
		return nil, fs.ErrNotExist
	}
	return safetensors.OpenFile(path)
}

func closeIfFailed(file *safetensors.Checkpoint, err error) (*safetensors.Checkpoint, error) {
	if err != nil && file != nil {
		_, file = file.Close(), nil // it was only read
	}
	return file, err
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
