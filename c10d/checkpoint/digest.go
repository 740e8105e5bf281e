package checkpoint

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

const (
	// tileBytes is the most that one goroutine hashes at a time, and so bounds its buffer.
	tileBytes = 1 << 20
	// maxHashers are enough to use a rank's share of the memory's bandwidth.
	maxHashers = 8
)

// A tile is a run of the elements of a tensor, in row-major order.
type tile struct {
	tensor.Tensor
	owner int // the index of that tensor
	first int // the index of the first element in it
}

// digestsOf returns 64 bits for each tensor. Tensors of one dtype and shape have equal digests if their
// elements have equal bits, whatever their devices and layouts. A Saver's pause includes it, so it uses spare cores.
func digestsOf(ctx context.Context, ts []tensor.Tensor) (_ []uint64, err error) {
	var tiles []tile
	for i, t := range ts {
		if tiles, err = appendTiles(tiles, tile{t, i, 0}); err != nil {
			return nil, err
		}
	}
	digests, errs := make([]uint64, len(ts)), make([]error, min(len(tiles), runtime.GOMAXPROCS(0), maxHashers))
	var taken atomic.Int64
	var hashers sync.WaitGroup
	for h := range errs {
		hashers.Go(func() {
			var buffer tensorutil.Staging
			for i := taken.Add(1) - 1; i < int64(len(tiles)) && errs[h] == nil; i = taken.Add(1) - 1 {
				digest, err := tiles[i].digest(&buffer)
				atomic.AddUint64(&digests[tiles[i].owner], digest)
				errs[h] = cmp.Or(err, ctx.Err())
			}
		})
	}
	hashers.Wait()
	return digests, cmp.Or(errs...)
}

// appendTiles cuts t at places that depend on its dtype and shape alone.
func appendTiles(tiles []tile, t tile) ([]tile, error) {
	if t.Len() == 0 {
		return tiles, nil
	} else if t.Bytes() <= tileBytes {
		return append(tiles, t), nil
	}
	shape := t.Shape()
	dim := slices.IndexFunc(shape, func(length int) bool { return length > 1 })
	step := max(tileBytes/(t.Bytes()/shape[dim]), 1)
	for start := 0; start < shape[dim]; start += step {
		part, err := t.Narrow(dim, start, min(step, shape[dim]-start))
		if err == nil {
			tiles, err = appendTiles(tiles, tile{part, t.owner, t.first + t.Len()/shape[dim]*start})
		}
		if err != nil {
			return nil, err
		}
	}
	return tiles, nil
}

func (t tile) digest(buffer *tensorutil.Staging) (uint64, error) {
	host := t.Tensor
	if !raw.Tensor(host).IsPlain() {
		copies, err := buffer.Alike([]tensor.Tensor{host})
		if err == nil {
			host, err = copies[0], tensor.Copy(copies[0], host)
		}
		if err != nil {
			return 0, err
		}
	}
	if err := raw.Tensor(host).Retain(); err != nil {
		return 0, err
	}
	defer raw.Tensor(host).Release()
	return hashBytes(unsafe.Slice((*byte)(host.UnsafePointer()), host.Bytes()), uint64(t.first)), nil
}

// hashBytes guards against accidents only. It reads four quarters of data side by side, which comes
// closer to the speed of memory than the CRCs do. Package maphash cannot share a seed between processes.
func hashBytes(data []byte, seed uint64) uint64 {
	const rowBytes = 4 * len(block{})
	seed = fold(seed^oddBits, oddBits) + uint64(len(data))
	var padded [rowBytes]byte
	rest := copy(padded[:], data[len(data)-len(data)%rowBytes:])
	for _, part := range [][]byte{data[:len(data)-rest], padded[:]} {
		n := len(part) / rowBytes
		if n == 0 {
			continue
		}
		blocks := unsafe.Slice((*block)(part), 4*n)
		p, q, r, s := blocks[:n], blocks[n:][:n], blocks[2*n:][:n], blocks[3*n:][:n]
		a, b, c, d := seed, seed, seed, seed
		for i := range p {
			a, b, c, d = p[i].mix(a), q[i].mix(b), r[i].mix(c), s[i].mix(d)
		}
		for _, lane := range []uint64{a, b, c, d} {
			seed = fold(seed, oddBits) + fold(lane, oddBits)
		}
	}
	return seed
}

// oddBits is 2^64 divided by the golden ratio.
const oddBits = 0x9e3779b97f4a7c15

type block [16]byte

func (b *block) mix(state uint64) uint64 {
	return fold(binary.LittleEndian.Uint64(b[:8])^state, binary.LittleEndian.Uint64(b[8:])^oddBits)
}

// fold lets every bit of a and of b reach most bits of the result.
func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}
