package agree

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math"
	"math/bits"
	"slices"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// Same returns an error on every rank if any has found its own arguments bad, or describes itself unlike
// rank 0. The first matches ErrInvalid. The second matches ErrMismatch, and quotes the first line that differs.
func Same(ctx context.Context, g Group, lines []string, invalid error) error {
	digest := fnv.New64a()
	_, _ = digest.Write(encode(lines)) // a hash never fails
	return SameDigest(ctx, g, int(digest.Sum64()), func() []string { return lines }, invalid)
}

// A Comparison is what the ranks of one group must describe alike.
type Comparison struct {
	group Group
	lines []string
}

// In returns a comparison among the ranks of g. For a nil group it compares nothing.
func In[G nullable](g G, lines []string) Comparison {
	var none G
	if g == none {
		return Comparison{}
	}
	return Comparison{g, lines}
}

// SameInAll is [Same] along each dimension of a mesh in turn, which takes one rank's error to all the others.
func SameInAll(ctx context.Context, invalid error, comparisons ...Comparison) (first error) {
	for _, c := range comparisons {
		switch {
		case c.group == nil:
		case first == nil:
			first = Same(ctx, c.group, c.lines, invalid)
		default:
			_, _ = Ints(ctx, c.group, 0, first) // this rank has its error already
		}
	}
	return first
}

// Mix adds a number to a digest.
func Mix(digest, number int) int {
	mixed := bits.RotateLeft64(uint64(digest)*0x9e3779b97f4a7c15, 29) + uint64(number)
	return int(mixed)
}

// SameDigest is [Same] for a check in every step. The lines are made only if the digests differ.
func SameDigest(ctx context.Context, g Group, digest int, lines func() []string, invalid error) error {
	var mine error
	if invalid != nil {
		mine = fmt.Errorf("%w: rank %d: %w", fault.ErrInvalid, g.Rank(), invalid)
	}
	digests, err := Ints(ctx, g, digest, mine)
	if err != nil || slices.Min(digests) == slices.Max(digests) {
		return err
	}
	// Only the lines of rank 0 travel, so the cost does not grow with ranks times lines.
	own := append(slices.Clip(lines()), "nothing more")
	reference, err := broadcastLines(ctx, g, own)
	if err != nil {
		return err
	}
	position := math.MaxInt
	for i := range min(len(reference), len(own)) {
		if reference[i] != own[i] {
			position = i
			mine = fmt.Errorf("%w: rank 0 has %s, where rank %d has %s", fault.ErrMismatch, reference[i], g.Rank(), own[i])
			break
		}
	}
	positions, err := Ints(ctx, g, position, nil)
	if err != nil {
		return err
	}
	if position > slices.Min(positions) { // an earlier difference may be the cause of this one
		mine = nil
	}
	_, err = Ints(ctx, g, 0, mine)
	return cmp.Or(err, fmt.Errorf("%w: the ranks have different digests", fault.ErrMismatch))
}

// SameDigestAndAny is [SameDigest] and [Any] in one collective. The vote takes the place of the digest's top bit.
func SameDigestAndAny(ctx context.Context, g Group, digest int, lines func() []string, vote bool) (bool, error) {
	number := digest << 1
	if vote {
		number++
	}
	numbers, err := Ints(ctx, g, number, nil)
	if err != nil {
		return false, err
	}
	if least, most := slices.Min(numbers), slices.Max(numbers); least>>1 == most>>1 {
		return most&1 == 1, nil
	}
	return false, SameDigest(ctx, g, digest, lines, nil)
}

func broadcastLines(ctx context.Context, g Group, lines []string) (received []string, _ error) {
	data := encode(lines)
	lengths, err := Ints(ctx, g, len(data), nil)
	if err != nil {
		return nil, err
	}
	if g.Rank() != 0 {
		data = make([]byte, lengths[0])
	}
	if err := g.Broadcast(ctx, tensor.Of(data), 0); err != nil {
		return nil, err
	}
	for rest := bytes.NewBuffer(data); rest.Len() > 0; {
		length, _ := binary.ReadUvarint(rest) // encode wrote it
		received = append(received, string(rest.Next(int(length))))
	}
	return received, nil
}

func encode(lines []string) (data []byte) {
	for _, line := range lines {
		data = append(binary.AppendUvarint(data, uint64(len(line))), line...)
	}
	return data
}
