package safetensors

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"strconv"

	"github.com/goc10d/goc10d/bindings"
)

// Each entry has a checksum for every block of its elements, so that a part of it can be
// verified without the rest. They stand in order in the file's metadata.
const (
	blockBytes = 64 << 10
	// Blocks are larger only where the checksums would not fit the header, from about 760 GiB on.
	maxBlockBytes = tileBytes
	checksumBytes = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return updateChecksum(0, data) }

func updateChecksum(sum uint32, data []byte) uint32 {
	const worthACall = 4 << 10
	if len(data) >= worthACall {
		sum, data = bindings.AdvanceCRC32C(sum, data)
	}
	return crc32.Update(sum, castagnoli, data)
}

func (e entry) blocks(block int64) int { return int((e.bytes() + block - 1) / block) }

func (h header) blocks(block int64) (count int) {
	for _, e := range h.Entries {
		count += e.blocks(block)
	}
	return count
}

// checksums holds one for each block, in big-endian order.
type checksums []byte

func (c checksums) at(block int64) uint32 { return binary.BigEndian.Uint32(c[block*checksumBytes:]) }

// decodeChecksums is for a file whose header is known to be as it was written.
func (f *file) decodeChecksums() (err error) {
	if text, isSet := f.Metadata[blockKey]; isSet {
		if f.block, err = strconv.ParseInt(text, 10, 64); err != nil || f.block < blockBytes || f.block > maxBlockBytes {
			return damaged("its checksums are for blocks of %.20q bytes, which this goc10d does not read", text)
		}
	}
	all, err := hex.DecodeString(f.Metadata[checksumsKey])
	if err != nil || len(all) != f.blocks(f.block)*checksumBytes {
		return damaged("its checksums do not fit its tensors")
	}
	f.checksums = make([]checksums, len(f.Entries))
	for i, e := range f.Entries {
		length := e.blocks(f.block) * checksumBytes
		f.checksums[i], all = all[:length], all[length:]
	}
	delete(f.Metadata, checksumsKey) // it is large
	return nil
}

// A checksumWriter takes the elements of each entry in turn.
type checksumWriter struct {
	block  int
	done   checksums
	sum    uint32
	filled int // bytes of the current block
}

func (w *checksumWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), w.block-w.filled)
		w.sum, rest = updateChecksum(w.sum, rest[:n]), rest[n:]
		if w.filled += n; w.filled == w.block {
			w.endBlock()
		}
	}
	return len(data), nil
}

func (w *checksumWriter) endBlock() {
	if w.filled > 0 {
		w.done, w.sum, w.filled = binary.BigEndian.AppendUint32(w.done, w.sum), 0, 0
	}
}
