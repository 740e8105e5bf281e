package safetensors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const indexSuffix = ".index.json"

// indexName also takes the index of a variant, such as fp16, whose name Hugging Face has put in two places.
var indexName = regexp.MustCompile(`\.safetensors(\.\w+)?\.index(\.\w+)?\.json$`)

// An index has the path of each tensor's file, from the index's folder.
type index map[string]string

func parseIndex(text []byte) (index, error) {
	var parsed struct {
		WeightMap index `json:"weight_map"`
	}
	switch err := json.Unmarshal(text, &parsed); {
	case err != nil:
		return nil, damaged("it is not an index in JSON and UTF-8: %v", err)
	case parsed.WeightMap == nil:
		return nil, damaged("it has no weight_map")
	case len(parsed.WeightMap) == 0:
		return nil, damaged("its weight_map is empty")
	}
	fileOf := parsed.WeightMap
	for _, name := range slices.Sorted(maps.Keys(fileOf)) {
		file := path.Clean(fileOf[name])
		if !filepath.IsLocal(file) || file == "." || strings.ContainsAny(file, "\\\x00") {
			return nil, damaged("it puts %q in %.200q, but may name only files in its own folder or below", name, fileOf[name])
		}
		fileOf[name] = file
	}
	return fileOf, nil
}

func readIndex(path string) (index, error) {
	text, err := readJSON(path)
	if errors.Is(err, fs.ErrNotExist) { // it has been removed since it was found
		return nil, damaged("%v", err)
	} else if err != nil {
		return nil, err
	}
	fileOf, err := parseIndex(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	return fileOf, nil
}

func (x index) files() []string { return slices.Compact(slices.Sorted(maps.Values(x))) }

// isWholeIn reports whether none of its files is absent.
func (x index) isWholeIn(dir string) bool {
	return !slices.ContainsFunc(x.files(), func(name string) bool {
		_, err := lookUp(context.Background(), filepath.Join(dir, name))
		return errors.Is(err, fs.ErrNotExist)
	})
}

func (x index) tensorsIn(file string) (names []string) {
	for name, in := range x {
		if in == file {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *Checkpoint) addIndexed(path string) error {
	fileOf, err := readIndex(path)
	if err == nil {
		err = c.addForeign(filepath.Dir(path), fileOf.files(), fileOf)
	}
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(fileOf)) {
		if c.Lookup(name) == nil {
			return damaged("%s lacks tensor %q, which the index puts there", fileOf[name], name)
		}
	}
	return nil
}
