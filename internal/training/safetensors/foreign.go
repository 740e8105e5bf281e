package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/fault"
)

// modelNames are the files that transformers and diffusers look for. Both pass over all else in the folder.
var modelNames = []string{"model" + fileSuffix, "diffusion_pytorch_model" + fileSuffix}

// addFolder reads the folders of other writers.
func (c *Checkpoint) addFolder(dir string) error {
	names, err := list(dir, "")
	if err != nil {
		return err
	}
	files := matching(names, func(name string) bool { return strings.HasSuffix(name, fileSuffix) })
	switch chosen, err := choose(dir, names, files); {
	case err != nil:
		return err
	case len(chosen) == 0:
		return explainEmpty(dir)
	case indexName.MatchString(chosen[0]):
		if err := c.addIndexed(filepath.Join(dir, chosen[0])); err != nil {
			return err
		}
	default:
		if len(chosen) > 1 || !slices.Contains(modelNames, chosen[0]) {
			c.Doubt = "no index lists its files, so a lost one could go unnoticed"
		}
		if err := checkNumbering(chosen); err != nil {
			return err
		}
		if err := c.addForeign(dir, chosen, nil); err != nil {
			return err
		}
	}
	c.Unread = matching(files, func(name string) bool {
		return !slices.ContainsFunc(c.files, func(f *file) bool { return f.name == name })
	})
	return nil
}

func matching(names []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !keep(name) })
}

// choose returns the index or the files that make up the folder's model.
func choose(dir string, names, files []string) ([]string, error) {
	for _, single := range modelNames {
		switch hasSingle, hasIndex := slices.Contains(names, single), slices.Contains(names, single+indexSuffix); {
		case hasSingle && hasIndex:
			name, err := singleOrIndex(dir, single)
			return []string{name}, err
		case hasSingle:
			return []string{single}, nil
		case hasIndex:
			return []string{single + indexSuffix}, nil
		}
		if parts := partsOf(single, files); len(parts) > 0 && !isIndexed(dir, names, parts[0]) {
			return parts, nil
		}
	}
	indexes := matching(names, func(name string) bool { return strings.HasSuffix(name, fileSuffix+indexSuffix) })
	if len(indexes) == 0 {
		indexes = matching(names, indexName.MatchString)
	}
	switch len(indexes) {
	case 0:
		return files, nil
	case 1:
		return indexes, nil
	}
	return nil, fault.Newf(fault.ErrInvalid, "the folder has several indexes, so name one: %q", indexes)
}

// isIndexed reports whether one of the folder's indexes names the file.
func isIndexed(dir string, names []string, file string) bool {
	return slices.ContainsFunc(matching(names, indexName.MatchString), func(name string) bool {
		fileOf, _ := readIndex(filepath.Join(dir, name)) // one that cannot be read names nothing
		return len(fileOf.tensorsIn(file)) > 0
	})
}

// singleOrIndex decides for a folder with both, one of which is often left from an earlier save. If both are
// whole, nothing tells which is the newer: transformers takes the single file, and diffusers the index.
func singleOrIndex(dir, single string) (string, error) {
	fileOf, err := readIndex(filepath.Join(dir, single+indexSuffix))
	if err != nil { // it may say that the single file is only a part
		return "", fmt.Errorf("%w; if %s is the whole model, name that file", err, single)
	}
	files := fileOf.files()
	switch {
	case len(files) > 1 && slices.Contains(files, single):
		return single + indexSuffix, nil
	case files[0] == single || !fileOf.isWholeIn(dir):
		return single, nil
	}
	return "", fault.Newf(fault.ErrInvalid, "the folder holds both %s and the files of %s, and either may be left from an earlier save: "+
		"name the file or the index, or remove the other", single, single+indexSuffix)
}

// numbered matches the stem, a separator, the number, "-of-", the count and the rest.
var numbered = regexp.MustCompile(`^(.*)([-_.])(\d{1,9})([-_]of[-_])(\d{1,9})((?:\D.*)?\.safetensors)$`)

// partsOf returns the numbered files into which the model of the given name is cut.
func partsOf(single string, files []string) []string {
	return matching(files, func(name string) bool {
		match := numbered.FindStringSubmatch(name)
		return match != nil && match[6] == fileSuffix && (match[1] == single || match[1]+fileSuffix == single)
	})
}

// checkNumbering notices a missing file where there is no index to say so. Numbers that
// start at 0 end at the count for some writers, and before it for others.
func checkNumbering(names []string) error {
	checked := map[string]bool{}
	for _, name := range names {
		match := numbered.FindStringSubmatch(name)
		if match == nil || shardName.MatchString(name) {
			continue
		}
		nameOf := func(number, width int) string {
			return fmt.Sprintf("%s%s%0*d%s", match[1], match[2], width, number, strings.Join(match[4:], ""))
		}
		if checked[nameOf(0, 0)] {
			continue
		}
		checked[nameOf(0, 0)] = true
		has := func(number int) bool {
			_, padded := slices.BinarySearch(names, nameOf(number, len(match[3])))
			_, plain := slices.BinarySearch(names, nameOf(number, 0))
			return padded || plain
		}
		last, _ := strconv.Atoi(match[5])
		if has(0) {
			last--
		}
		for number := 1; number <= last; number++ {
			if !has(number) {
				return damaged("%s is missing", nameOf(number, len(match[3])))
			}
		}
	}
	return nil
}

// addForeign takes a tensor that fileOf lists from that file alone.
func (c *Checkpoint) addForeign(dir string, names []string, fileOf index) error {
	c.dir, c.Metadata = dir, map[string]string{}
	for _, name := range names {
		f, err := c.openMember(dir, name)
		switch {
		case errors.Is(err, fs.ErrNotExist) && fileOf != nil:
			return damaged("%s is missing, and with it tensor %q", name, fileOf.tensorsIn(name)[0])
		case errors.Is(err, fs.ErrNotExist):
			return damaged("%s is missing", name)
		case err != nil:
			return err
		case f.Metadata[saveKey] != "" && fileOf == nil:
			return damaged("%s is missing, or %s is left from another save", manifestName, name)
		}
		if _, isShard := f.Metadata[shardingKey]; isShard && fileOf == nil {
			c.Doubt = "PyTorch's shards have no whole shapes, so a lost one could show only as a smaller shape"
		}
		if err := c.addChunks(f, fileOf); err != nil {
			return err
		}
		maps.Copy(c.Metadata, f.savedMetadata())
	}
	for _, key := range []string{shardingKey, versionKey, saveKey, checksumsKey} {
		delete(c.Metadata, key)
	}
	return nil
}
