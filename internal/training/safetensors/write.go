package safetensors

import (
	"bufio"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// CheckTensor refuses what a file cannot hold.
func CheckTensor(name string, t tensor.Tensor) error {
	switch err := raw.Tensor(t).Check(); {
	case err != nil:
		return fmt.Errorf("tensor %q: %w", name, err)
	case name == metadataKey || !utf8.ValidString(name):
		return fmt.Errorf("%w: the name %q is reserved or not UTF-8", fault.ErrInvalid, name)
	case dtypeNames[t.DType()] == "":
		return fmt.Errorf("%w: tensor %q is %v, which safetensors lacks", fault.ErrInvalid, name, t.DType())
	}
	return nil
}

// A source is an entry that is to be written.
type source struct {
	name, dtype string
	shape       []int
	bytes       int64
	writeTo     func(context.Context, io.Writer) error
}

func sourcesOf(tensors map[string]tensor.Tensor) (sources []source, _ error) {
	for name, t := range tensors {
		if err := CheckTensor(name, t); err != nil {
			return nil, err
		}
		sources = append(sources, source{name, dtypeNames[t.DType()], t.Shape(), int64(t.Bytes()),
			func(ctx context.Context, w io.Writer) error { return writeElements(ctx, w, t) }})
	}
	return sources, nil
}

func writeElements(ctx context.Context, w io.Writer, t tensor.Tensor) error {
	if err := raw.Tensor(t).Retain(); err != nil {
		return err
	}
	defer raw.Tensor(t).Release()
	b := bufferPool.Get().(*buffers)
	defer bufferPool.Put(b)
	box := Whole(t.Shape())
	for tile := range box.tiles(tileBytes / t.DType().Size()) {
		part, err := narrow(t, box, tile)
		if err == nil && !isPlain(part) {
			host := view(&b.tile, t.DType(), part.Len())
			part, err = host, tensor.Copy(host, part)
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		if _, err := w.Write(bytesOf(part)); err != nil {
			return err
		}
	}
	return nil
}

// contents are those of a file that is to be written.
type contents struct {
	header
	sources []source // in the order of the entries
	block   int64    // the bytes for each checksum
	start   []byte   // all that precedes the elements
}

// newContents takes the program's metadata and ours, and a limit for the header.
func newContents(sources []source, saved, added map[string]string, limit int) (c contents, err error) {
	if err := CheckMetadata(saved); err != nil {
		return c, err
	}
	// The widest elements come first, which keeps every tensor aligned.
	slices.SortFunc(sources, func(a, b source) int {
		return cmp.Or(elementBytes(b.dtype)-elementBytes(a.dtype), cmp.Compare(a.name, b.name))
	})
	c.sources = sources
	var end int64
	for _, s := range sources {
		c.Entries = append(c.Entries, entry{s.name, s.dtype, s.shape, []int64{end, end + s.bytes}})
		end += s.bytes
	}
	ours := map[string]string{}
	maps.Copy(ours, added)
	for c.block = blockBytes; c.block <= maxBlockBytes; c.block *= 2 {
		if c.block > blockBytes {
			ours[blockKey] = strconv.FormatInt(c.block, 10)
		}
		// The checksums take their place now, and are filled in last.
		ours[checksumsKey] = strings.Repeat("0", hex.EncodedLen(c.blocks(c.block)*checksumBytes))
		c.Metadata = joinMetadata(saved, ours)
		if c.start, err = c.encode(); err != nil || len(c.start)-lengthBytes <= limit {
			return c, err
		}
		if len(c.start)-len(ours[checksumsKey]) > limit+lengthBytes {
			break
		}
	}
	return c, fmt.Errorf("%w: the names, metadata and checksums take %d bytes, and the limit is %d", fault.ErrInvalid, len(c.start)-lengthBytes, limit)
}

// write returns once the file is on disk.
func (c *contents) write(ctx context.Context, f *os.File) error {
	buffered := bufio.NewWriterSize(&writeback{file: f}, blockBytes)
	if _, err := buffered.Write(c.start); err != nil {
		return err
	}
	sums := checksumWriter{block: int(c.block)}
	w := io.MultiWriter(&sums, buffered)
	for _, s := range c.sources {
		BeforeStep()
		if err := s.writeTo(ctx, w); err != nil {
			return fmt.Errorf("writing %q: %w", s.name, err)
		}
		sums.endBlock()
	}
	err := buffered.Flush()
	if err == nil {
		BeforeStep()
		c.Metadata[checksumsKey] = hex.EncodeToString(sums.done)
		if c.start, err = c.encode(); err == nil {
			_, err = f.WriteAt(c.start, 0)
		}
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	return f.Sync()
}

// BeforeStep is called before each step of a save that changes the disk, so that tests can end the process there.
var BeforeStep = func() {}

// syncDir makes a rename durable. Many network file systems refuse, and either version is whole.
func syncDir(dir string) {
	if d, err := os.Open(dir); err == nil {
		_ = errors.Join(d.Sync(), d.Close())
	}
}
