package safetensors

import (
	"errors"
	"io"
	"slices"
)

// An entryReader reads an entry's bytes, and verifies them if it has checksums. What it has
// to read beyond a request, to complete a block or to save system calls, it keeps for the next.
type entryReader struct {
	file      *file
	entry     entry
	checksums checksums
	ahead     int64 // the end of the bytes that are worth reading early

	buffer []byte
	held   []byte // the part of buffer that is filled
	heldAt int64
}

func (r *entryReader) readAt(dst []byte, at int64) error {
	for len(dst) > 0 {
		var n int
		if skip := at - r.heldAt; skip >= 0 && skip < int64(len(r.held)) {
			n = copy(dst, r.held[skip:])
		} else if n = r.direct(at, len(dst)); n > 0 {
			if err := r.fill(dst[:n], at); err != nil {
				return err
			}
		} else if err := r.hold(at); err != nil {
			return err
		}
		dst, at = dst[n:], at+int64(n)
	}
	return nil
}

// direct returns how many bytes of a request to read straight into its destination.
func (r *entryReader) direct(at int64, length int) int {
	switch end := at + int64(length); {
	case r.checksums == nil && length < blockBytes/8 && end < r.ahead:
		return 0
	case r.checksums == nil:
		return length
	case at%r.file.block != 0:
		return 0
	case end == r.entry.bytes():
		return length
	}
	return length - length%int(r.file.block)
}

func (r *entryReader) hold(at int64) error {
	end := r.ahead
	if r.checksums != nil {
		at, end = at-at%r.file.block, r.entry.bytes()
	}
	length := int(min(r.file.block, end-at))
	r.buffer = slices.Grow(r.buffer[:0], length)
	r.held, r.heldAt = r.buffer[:length], at
	return r.fill(r.held, at)
}

// fill takes whole blocks if there are checksums.
func (r *entryReader) fill(dst []byte, at int64) error {
	if _, err := r.file.ReadAt(dst, r.file.dataStart+r.entry.Offsets[0]+at); errors.Is(err, io.EOF) {
		return damaged("the file was cut off after it was opened")
	} else if err != nil || r.checksums == nil {
		return err
	}
	for block := range slices.Chunk(dst, int(r.file.block)) {
		if checksum(block) != r.checksums.at(at/r.file.block) {
			return damaged("a checksum fails: its bytes %d to %d have changed since they were saved", at, at+int64(len(block))-1)
		}
		at += r.file.block
	}
	return nil
}
