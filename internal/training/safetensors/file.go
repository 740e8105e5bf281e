package safetensors

import (
	"context"
	"fmt"
	"io/fs"
	"os"

	"github.com/goc10d/goc10d/internal/fault"
)

// A file stays open, so that a later save cannot mix two checkpoints.
type file struct {
	*os.File
	header
	name      string // within its folder
	dataStart int64
	checksums []checksums // by entry; nil if the file has none
	block     int64       // the bytes for each checksum
}

// openRegular looks before it opens, as opening a pipe would block.
func openRegular(path string) (*os.File, error) {
	info, err := lookUp(context.Background(), path)
	if err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func checkRegular(info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%w: it is not a regular file", fault.ErrInvalid)
	}
	return nil
}

func openFile(path string) (_ *file, err error) {
	f := &file{block: blockBytes}
	if f.File, err = openRegular(path); err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil {
		f.name = info.Name()
		f.header, f.dataStart, err = readHeader(f, info.Size())
	}
	if err == nil && f.isSealed {
		err = f.decodeChecksums()
	}
	if err != nil {
		_ = f.Close() // it was only read
		return nil, err
	}
	return f, nil
}

// fingerprint tells one save of a file from another. The header does that only if it has checksums, since
// other writers give every save of a model the same one. For those, elements from all over the file are added.
func (f *file) fingerprint() (uint32, error) {
	if f.checksums != nil || len(f.Entries) == 0 {
		return f.checksum, nil
	}
	const samples, sampleBytes = 16, 256
	sum, size := f.checksum, f.Entries[len(f.Entries)-1].Offsets[1]
	sample := make([]byte, min(size, sampleBytes))
	for i := range int64(samples) {
		if _, err := f.ReadAt(sample, f.dataStart+(size-int64(len(sample)))*i/(samples-1)); err != nil {
			return 0, fmt.Errorf("%s: %w", f.name, err)
		}
		sum = updateChecksum(sum, sample)
	}
	return sum, nil
}
