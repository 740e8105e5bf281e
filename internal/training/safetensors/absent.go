package safetensors

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/goc10d/goc10d/internal/fault"
)

// A job starts afresh on fs.ErrNotExist, and then saves over what it did not find. So
// a path is called absent only after a look at where else its checkpoint may be.

// lookUpSaved is lookUp for the path that a program wants to load.
func lookUpSaved(path string) (fs.FileInfo, error) {
	if path == "" {
		return nil, errEmptyPath
	}
	info, err := lookUp(context.Background(), path)
	if !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	dir, name := filepath.Dir(path), filepath.Base(path)
	names, _ := list(dir, "") // the folder may be absent too
	single, isIndex := strings.CutSuffix(name, indexSuffix)
	others := partsOf(single, names)
	others = append(others, matching(names, func(other string) bool {
		return other == name+unrenamedSuffix || other == name+indexSuffix || isIndex && other == single ||
			name == manifestName && shardName.MatchString(other)
	})...)
	if len(others) > 0 {
		return nil, damaged("%s is not there, but its folder holds %s", name, others[0])
	}
	return nil, err
}

// explainEmpty returns the error for a folder that has no safetensors file of its own.
func explainEmpty(dir string) error {
	const maxEntries = 10_000 // a wrong path may be the root of a data set
	seen, count := map[string]bool{}, 0
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		folder, err := filepath.EvalSymlinks(filepath.Join(dir, queue[0]))
		if seen[folder] {
			continue
		}
		var names []string
		if err == nil {
			seen[folder] = true
			names, err = list(folder, "")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // logs come and go
			return err
		}
		for _, name := range names {
			if count++; count > maxEntries {
				return fault.Newf(fault.ErrInvalid, "the folder has no safetensors file, and too many other files to tell whether a checkpoint is among them: give checkpoints a folder of their own")
			}
			name = filepath.Join(queue[0], name)
			isFolder, err := checkNoWeights(dir, name)
			if err != nil {
				return err
			}
			// Only root can read lost+found, which a new volume has.
			if isFolder && name != "lost+found" {
				queue = append(queue, name)
			}
		}
	}
	return fault.Newf(fs.ErrNotExist, "the folder has no safetensors file")
}

// checkNoWeights returns an error if name, within dir, is or may once have led to a checkpoint.
func checkNoWeights(dir, name string) (isFolder bool, _ error) {
	path, base := filepath.Join(dir, name), filepath.Base(name)
	isNamedSo := weightsName.MatchString(base) || base == manifestName
	info, err := lookUp(context.Background(), path)
	switch {
	case errors.Is(err, ErrFormat) && (isNamedSo || name == base && filepath.Ext(base) == ""): // a link such as "latest"
		return false, err
	case err != nil:
		return false, nil
	case info.IsDir():
		return true, nil
	case pickleName.MatchString(base):
		return false, damaged("the folder has no safetensors file, and %s is a Python pickle: %s", name, convertPickle)
	case isNamedSo || beginsLikeSafetensors(path):
		return false, damaged("the folder is no checkpoint itself, but it holds %s: name the file or the sub-folder to read", name)
	}
	return false, nil
}

func beginsLikeSafetensors(path string) bool {
	f, err := openRegular(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, lengthBytes+len(`{"`))
	_, err = io.ReadFull(f, start)
	return err == nil && hasHeaderLength(start) && string(start[lengthBytes:]) == `{"`
}
