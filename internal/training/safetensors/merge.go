package safetensors

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// MergeOptions say what [Checkpoint.Merge] changes. The zero value is nothing.
type MergeOptions struct {
	// Omit has the names of the tensors to leave out, and Convert the float type to give others.
	Omit    map[string]bool
	Convert map[string]tensor.DType
	// MaxShardBytes makes the path a folder in Hugging Face's layout. No file has more bytes of elements, unless one tensor has.
	MaxShardBytes int64
}

// maxShards keeps the numbers in the files' names to five digits, and the drafts within a usual limit on open files.
const maxShards = 10_000

// Merge writes each tensor whole, a tile at a time.
func (c *Checkpoint) Merge(ctx context.Context, path string, o MergeOptions) error {
	var sources []source
	for _, t := range c.Tensors {
		if !o.Omit[t.Name] {
			sources = append(sources, t.sourceAs(cmp.Or(o.Convert[t.Name], t.DType)))
		}
	}
	if o.MaxShardBytes > 0 {
		return writeIndexed(ctx, path, cutIntoShards(sources, o.MaxShardBytes), c.Metadata)
	}
	if target, err := resolve(path); err == nil && c.dir != "" && isSameFile(c.dir, filepath.Dir(target)) {
		return fmt.Errorf("%w: readers would take it for a part of the checkpoint: write it to another folder", fault.ErrInvalid)
	}
	if len(o.Omit)+len(o.Convert) > 0 && slices.ContainsFunc(c.files, func(f *file) bool { return isSameFile(f.Name(), path) }) {
		return fmt.Errorf("%w: it is the checkpoint itself, which would lose what is left out or rounded: name another file", fault.ErrInvalid)
	}
	d, err := writeDraft(ctx, generation.Tag{}, path, sources, c.Metadata)
	if err != nil {
		return err
	}
	return d.Commit()
}

func (t *Tensor) sourceAs(dtype tensor.DType) source {
	if dtype == t.DType {
		return source{t.Name, t.DTypeName, t.Shape, t.Bytes(), t.writeTo}
	}
	return source{t.Name, dtypeNames[dtype], t.Shape, int64(volume(t.Shape)) * int64(dtype.Size()), func(ctx context.Context, w io.Writer) error {
		b := bufferPool.Get().(*buffers)
		defer bufferPool.Put(b)
		for tile := range Whole(t.Shape).tiles(tileBytes / max(t.DType.Size(), dtype.Size())) {
			src, dst := view(&b.tile, t.DType, tile.Len()), view(&b.converted, dtype, tile.Len())
			if err := cmp.Or(t.readBytes(ctx, bytesOf(src), tile, b), convertInRange(dst, src)); err != nil {
				return err
			}
			if _, err := w.Write(bytesOf(dst)); err != nil {
				return err
			}
		}
		return nil
	}}
}

// convertInRange refuses to turn a finite value into an infinity, as float16 does from 65,520 on.
func convertInRange(dst, src tensor.Tensor) error {
	if err := tensor.Convert(dst, src); err != nil {
		return err
	}
	if sum, err := tensorutil.SumOfSquares(dst); err != nil || !math.IsInf(sum, 0) && !math.IsNaN(sum) {
		return err
	}
	before, after := make([]float64, src.Len()), make([]float64, dst.Len())
	err := cmp.Or(tensor.Convert(tensor.Of(before), src), tensor.Convert(tensor.Of(after), dst))
	for i := 0; i < len(before) && err == nil; i++ {
		if math.IsInf(after[i], 0) && !math.IsInf(before[i], 0) {
			err = fault.Newf(fault.ErrInvalid, "it holds %g, which is too large for %v", before[i], dst.DType())
		}
	}
	return err
}

// cutIntoShards keeps the order, so that the tensors of a layer stay together.
func cutIntoShards(sources []source, limit int64) [][]source {
	shards, bytes := [][]source{nil}, int64(0)
	for _, s := range sources {
		if bytes > 0 && bytes+s.bytes > limit {
			shards, bytes = append(shards, nil), 0
		}
		shards[len(shards)-1], bytes = append(shards[len(shards)-1], s), bytes+s.bytes
	}
	return shards
}

// writeIndexed gives no file its name until all are complete, and the index last. As in Hugging Face's
// own saves, a single file has no number and no index.
func writeIndexed(ctx context.Context, dir string, shards [][]source, metadata map[string]string) error {
	if len(shards) > maxShards {
		return fault.Newf(fault.ErrInvalid, "that size makes %d files, and the limit is %d", len(shards), maxShards)
	}
	if err := makeModelFolder(dir); err != nil {
		return err
	}
	var drafts []*FileDraft
	defer func() {
		for _, d := range drafts {
			d.Discard()
		}
	}()
	fileOf, bytes := index{}, int64(0)
	for i, sources := range shards {
		name := modelNames[0]
		if len(shards) > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d%s", i+1, len(shards), fileSuffix)
		}
		for _, s := range sources {
			fileOf[s.name], bytes = name, bytes+s.bytes
		}
		d, err := writeDraft(ctx, generation.Tag{}, filepath.Join(dir, name), sources, metadata)
		if err != nil {
			return err
		}
		drafts = append(drafts, d)
	}
	if len(shards) > 1 {
		f, err := createLocked(dir, generation.Tag{})
		if err != nil {
			return err
		}
		drafts = append(drafts, &FileDraft{f, filepath.Join(dir, modelNames[0]+indexSuffix)})
		encoder := json.NewEncoder(f)
		encoder.SetIndent("", "  ")
		if err := cmp.Or(encoder.Encode(map[string]any{"metadata": map[string]int64{"total_size": bytes}, "weight_map": fileOf}), f.Sync()); err != nil {
			return err
		}
	}
	for len(drafts) > 0 {
		d := drafts[0]
		drafts = drafts[1:]
		if err := d.Commit(); err != nil {
			return err
		}
	}
	return nil
}

// makeModelFolder refuses one with a model, since several files cannot replace it all at once.
func makeModelFolder(dir string) error {
	if dir == "" {
		return errEmptyPath
	} else if strings.HasSuffix(dir, fileSuffix) {
		return fault.Newf(fault.ErrInvalid, "shards go into a folder, and this is named like a file")
	} else if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	names, err := list(dir, "")
	for _, name := range names {
		if strings.HasSuffix(name, fileSuffix) || indexName.MatchString(name) || name == manifestName {
			return fault.Newf(fault.ErrInvalid, "the folder holds %s, which the new model would replace or be mixed with: remove the old one, or name another folder", name)
		}
	}
	return err
}
