package safetensors

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
)

const fileSuffix = ".safetensors"

// sharding is the value under shardingKey, by the name of the tensor.
type sharding map[string]savedOffsets

type savedOffsets struct {
	Offsets []int `json:"saved_offsets"`
}

// Open opens a file, an index or a folder. The error matches [io/fs.ErrNotExist] only if nothing is saved there.
func Open(path string) (*Checkpoint, error) {
	info, err := lookUpSaved(path)
	if err != nil {
		return nil, err
	} else if info.IsDir() {
		return openFolder(path)
	}
	c, err := OpenFile(path)
	switch {
	case !errors.Is(err, ErrFormat) || !strings.HasSuffix(path, ".json"):
		return c, err
	case filepath.Base(path) == manifestName:
		return openFolder(filepath.Dir(path))
	}
	return build(func(c *Checkpoint) error { return c.addIndexed(path) })
}

// OpenFile opens one file, and takes its entries for whole tensors. Its errors are those of [Open].
func OpenFile(path string) (*Checkpoint, error) {
	if _, err := lookUpSaved(path); err != nil {
		return nil, err
	}
	return build(func(c *Checkpoint) error {
		f, err := openFile(path)
		if err != nil {
			return err
		}
		c.files, c.Metadata = []*file{f}, f.savedMetadata()
		if _, isShard := f.Metadata[shardingKey]; isShard || numbered.MatchString(f.name) {
			c.Doubt = "it is one file of a sharded checkpoint, whose other files were not read"
		}
		for i, e := range f.Entries {
			if err := c.add(f, i, make([]int, len(e.Shape))); err != nil {
				return err
			}
		}
		return nil
	})
}

func build(fill func(*Checkpoint) error) (*Checkpoint, error) {
	c := &Checkpoint{byName: map[string]*Tensor{}}
	err := fill(c)
	if err == nil {
		err = c.finish()
	}
	if err != nil {
		_ = c.Close() // they were only read
		return nil, err
	}
	return c, nil
}

// openFolder starts again if a save has replaced the checkpoint meanwhile.
func openFolder(dir string) (*Checkpoint, error) {
	m, err := readManifest(dir)
	for err == nil {
		c, failure := build(func(c *Checkpoint) error {
			if m.ID != "" {
				return c.addManifest(dir, m)
			}
			return c.addFolder(dir)
		})
		if failure == nil {
			return c, nil
		}
		tried := m.ID
		if m, err = readManifest(dir); m.ID == tried {
			return nil, failure
		}
	}
	return nil, err
}

// list leaves out hidden files, such as those in which macOS keeps the attributes of others.
func list(dir, suffix string) (names []string, _ error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), suffix) && !strings.HasPrefix(e.Name(), ".") {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// readJSON reads a file that people may have edited.
func readJSON(path string) ([]byte, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxHeaderBytes+1))
	if is := otherFormat(text); is != "" {
		return nil, damaged("%s: %s", filepath.Base(path), is)
	}
	if len(text) > maxHeaderBytes {
		return nil, damaged("%s is over the limit of %d bytes", filepath.Base(path), maxHeaderBytes)
	}
	return bytes.TrimPrefix(text, []byte("\uFEFF")), err
}

func (c *Checkpoint) openMember(dir, name string) (*file, error) {
	f, err := openFile(filepath.Join(dir, name))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	f.name, c.files = name, append(c.files, f)
	return f, nil
}

func (c *Checkpoint) addChunks(f *file, fileOf index) error {
	var places sharding
	text, isSharded := f.Metadata[shardingKey]
	if len(c.byName) == 0 {
		c.byName = make(map[string]*Tensor, len(f.Entries))
	}
	if isSharded {
		places = make(sharding, len(f.Entries))
		if err := jsonv2.Unmarshal([]byte(text), &places); err != nil {
			return damaged("%s: its %s is malformed: %v", f.name, shardingKey, err)
		}
	}
	for i, e := range f.Entries {
		place, isPlaced := places[e.Name]
		switch listed, isListed := fileOf[e.Name]; {
		case isListed && listed != f.name:
			continue
		case !isSharded:
			place.Offsets = make([]int, len(e.Shape))
		case !isPlaced:
			return damaged("%s does not say where its shard of %q lies", f.name, e.Name)
		}
		if t := c.Lookup(e.Name); t != nil && !isSharded {
			return damaged("%s and %s both hold tensor %q, as two copies of a model do: name one file or index, or remove the other",
				t.chunks[0].file.name, f.name, e.Name)
		}
		if err := c.add(f, i, place.Offsets); err != nil {
			return err
		}
	}
	return nil
}
