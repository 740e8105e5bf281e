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
	// From resumes an epoch: it leaves out so many rows at the start of the order, which all
	// ranks together have used, however many they were. It may count padding, and a short
	// last batch as a full one, so steps times the rows of a batch is right after any step. A From
	// that lies too far beyond Rows for that is refused, as when the steps span several epochs.
	From int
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
// It does not know the caller's batches, so it allows From for one of up to Rows rows, or of one on each rank.
func (s Sampler) Indices(epoch int) ([]int, error) {
	rowAt, err := s.order(epoch, max(s.Rows, s.Size))
	if err != nil {
		return nil, err
	}
	rest := max(s.Rows-s.From, 0)
	count, left := rest/s.Size, rest%s.Size
	if s.Remainder == Pad && left > 0 || s.Remainder == Exact && s.Rank < left {
		count++
	}
	indices := make([]int, count)
	for i := range indices {
		indices[i] = rowAt((s.From + s.Rank + i*s.Size) % s.Rows)
	}
	return indices, nil
}

// Batches cuts the epoch's order into global batches of so many rows, and returns this rank's share of
// each. The batches are the same on any number of ranks, and hold each row once, whatever the Remainder.
// So the last may be short, the shares may differ by a row, and a share may be empty.
//
// For DDP's average to be the batch's, scale the sum of a share's losses by Size over the batch's rows.
func (s Sampler) Batches(epoch, rows int) ([][]int, error) {
	if rows < 1 {
		return nil, invalid("a batch needs at least 1 row, not %d", rows)
	}
	rowAt, err := s.order(epoch, rows)
	if err != nil {
		return nil, err
	}
	rows = min(rows, s.Rows)
	var shares [][]int
	for start := s.From; start < s.Rows; start += rows {
		share := make([]int, 0, rows/s.Size+1)
		for position := start + s.Rank; position < min(start+rows, s.Rows); position += s.Size {
			share = append(share, rowAt(position))
		}
		shares = append(shares, share)
	}
	return shares, nil
}

// order returns the row at each position of an epoch whose batches have at most batchRows.
func (s Sampler) order(epoch, batchRows int) (rowAt func(position int) int, _ error) {
	switch {
	case s.Rows < 0 || s.Rows > maxRows:
		return nil, invalid("a sampler takes 0 to %d rows, not %d", maxRows, s.Rows)
	case s.Rank < 0 || s.Rank >= s.Size:
		return nil, invalid("the sampler's Rank %d is outside a group of Size %d", s.Rank, s.Size)
	case s.Remainder > Exact:
		return nil, invalid("the sampler's Remainder is %d, not Pad, Drop or Exact", s.Remainder)
	case s.From < 0:
		return nil, invalid("the sampler's From is %d, which is negative", s.From)
	case s.From-s.Rows >= batchRows:
		return nil, invalid("the sampler's From is %d, which no last batch of its %d Rows reaches: "+
			"count from the start of this epoch", s.From, s.Rows)
	case !s.Shuffle:
		return func(position int) int { return position }, nil
	}
	order := rand.New(rand.NewPCG(s.Seed, uint64(epoch))).Perm(s.Rows)
	return func(position int) int { return order[position] }, nil
}
