package ddp

import "math/rand/v2"

// A Sampler divides the rows of a data set among the ranks. All ranks use the same but for Rank.
type Sampler struct {
	Rows       int
	Rank, Size int // of the group
	// Shuffle deals the rows in an order that depends on Seed and the epoch alone.
	Shuffle   bool
	Seed      uint64
	Remainder Remainder
}

// A Remainder says what a [Sampler] does if the rows do not divide evenly among the ranks.
type Remainder uint8

const (
	// Pad repeats the first rows of the order, so that all ranks get equally many.
	Pad Remainder = iota
	// Drop leaves out the last rows of the order, so that all ranks get equally many.
	Drop
	// Exact deals each row once, so the lower ranks may get one more. It is for evaluation, and for
	// training with [DDP.Join].
	Exact
)

const maxRows = 1<<31 - 1

// Indices returns this rank's rows in the given epoch: every Size-th of the order, from Rank on.
func (s Sampler) Indices(epoch int) ([]int, error) {
	switch {
	case s.Rows < 0 || s.Rows > maxRows:
		return nil, invalid("a sampler takes 0 to %d rows, not %d", maxRows, s.Rows)
	case s.Rank < 0 || s.Rank >= s.Size:
		return nil, invalid("the sampler's Rank %d is outside a group of Size %d", s.Rank, s.Size)
	case s.Remainder > Exact:
		return nil, invalid("the sampler's Remainder is %d, not Pad, Drop or Exact", s.Remainder)
	}
	count, left := s.Rows/s.Size, s.Rows%s.Size
	if s.Remainder == Pad && left > 0 || s.Remainder == Exact && s.Rank < left {
		count++
	}
	indices := make([]int, count)
	for i := range indices {
		indices[i] = (s.Rank + i*s.Size) % s.Rows
	}
	if s.Shuffle {
		order := rand.New(rand.NewPCG(s.Seed, uint64(epoch))).Perm(s.Rows)
		for i, position := range indices {
			indices[i] = order[position]
		}
	}
	return indices, nil
}
