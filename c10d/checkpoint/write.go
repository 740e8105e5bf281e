package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

func write(ctx context.Context, path string, tensors map[string]tensor.Tensor, metadata map[string]string) error {
	h, err := newHeader(tensors, metadata)
	var start []byte
	if err == nil {
		start, err = h.encode()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", c10d.ErrInvalid, err)
	}
	return replace(path, func(w io.Writer) error {
		if _, err := w.Write(start); err != nil {
			return err
		}
		for _, e := range h.Entries {
			data, err := tensorutil.HostBytes(tensors[e.Name])
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return err
			}
			if _, err := w.Write(data); err != nil {
				return err
			}
		}
		return nil
	})
}

func newHeader(tensors map[string]tensor.Tensor, metadata map[string]string) (header, error) {
	for key, value := range metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return header{}, fmt.Errorf("the metadata under %q is not UTF-8", key)
		}
	}
	// The widest elements come first, which keeps every tensor aligned.
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return cmp.Or(tensors[b].DType().Size()-tensors[a].DType().Size(), cmp.Compare(a, b))
	})
	h := header{Metadata: metadata}
	var end int64
	for _, name := range names {
		t := tensors[name]
		err := raw.Tensor(t).Check()
		switch {
		case err != nil:
			return header{}, fmt.Errorf("tensor %q: %w", name, err)
		case name == metadataKey || !utf8.ValidString(name):
			return header{}, fmt.Errorf("the name %q is reserved or not UTF-8", name)
		case dtypeNames[t.DType()] == "":
			return header{}, fmt.Errorf("tensor %q is %v, which safetensors lacks", name, t.DType())
		}
		start := end
		end += int64(t.Bytes())
		h.Entries = append(h.Entries, entry{name, dtypeNames[t.DType()], t.Shape(), []int64{start, end}})
	}
	return h, nil
}

// replace has fill write a file beside path, and renames it once it is on disk. A symbolic link to
// the old file stays, and so do that file's permissions.
func replace(path string, fill func(io.Writer) error) error {
	if path == "" {
		return fmt.Errorf("%w: the path is empty", c10d.ErrInvalid)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := os.Stat(path)
	if err == nil {
		err = checkRegular(old)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	dir := filepath.Dir(path)
	draft, err := os.OpenFile(filepath.Join(dir, ".checkpoint-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if old != nil {
		_ = draft.Chmod(old.Mode().Perm()) // some file systems have no permissions
	}
	buffered := bufio.NewWriterSize(draft, 1<<20)
	err = cmp.Or(fill(buffered), buffered.Flush(), draft.Sync(), draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	syncDir(dir)
	return nil
}

// syncDir makes a rename durable. Many network file systems refuse, and either version is whole.
func syncDir(dir string) {
	if d, err := os.Open(dir); err == nil {
		_, _ = d.Sync(), d.Close()
	}
}
