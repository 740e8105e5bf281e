package safetensors

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/fault"
)

// A save renames its files into place, which asks nothing of the files that they replace.
// These checks keep it from destroying what is protected, or belongs to another checkpoint.

// resolve follows symbolic links, also to a file that is not there yet.
func resolve(path string) (string, error) {
	for range maxLinks {
		text, err := os.Readlink(path)
		if err != nil { // it is no link, but its folder may be one
			_, name := filepath.Split(path)
			return linkTarget(path, name), nil
		}
		path = linkTarget(path, text)
	}
	return "", fault.Newf(fault.ErrInvalid, "its symbolic links form a loop")
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// checkTarget returns the file that a save to path replaces, and its description if it exists.
func checkTarget(path string, entries []entry) (target string, old fs.FileInfo, err error) {
	if target, err = resolve(path); err != nil {
		return "", nil, err
	}
	switch old, err = os.Stat(target); {
	case err == nil:
		err = cmp.Or(checkRegular(old), checkUnprotected(path))
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	}
	for _, each := range slices.Compact([]string{path, target}) {
		if err == nil {
			err = checkNeighbours(each, entries)
		}
	}
	return target, old, err
}

func checkUnprotected(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil // there is nothing to protect
	}
	// Root may write any file, so the mode is asked as well.
	if info, err := os.Stat(target); err == nil && (info.Mode().Perm()&0o222 == 0 || isWriteDenied(target)) {
		return fault.Newf(fs.ErrPermission, "%s is write-protected: save to another path, or make it writable", target)
	}
	// Blobs are writable, but they are named after their content, and revisions share them.
	if _, err := os.Readlink(path); err == nil && filepath.Base(filepath.Dir(target)) == "blobs" {
		if info, err := os.Stat(filepath.Join(target, "../../snapshots")); err == nil && info.IsDir() {
			return fault.Newf(fs.ErrPermission, "%s is a link into Hugging Face's cache, whose files other revisions share: save to another path", path)
		}
	}
	return nil
}

// checkNeighbours refuses a file after which the checkpoint of its folder would no longer open as before.
func checkNeighbours(path string, entries []entry) error {
	dir, name := filepath.Dir(path), filepath.Base(path)
	names, _ := list(dir, "") // creating the draft reports a bad folder
	spoils := func(other string) error {
		return fault.Newf(fault.ErrInvalid, "%s would spoil the sharded checkpoint in %s, which has %s: write it to another folder", name, dir, other)
	}
	isRead := strings.HasSuffix(name, fileSuffix) && name[0] != '.' || name == manifestName
	for _, other := range names {
		if isRead && (other == manifestName || shardName.MatchString(other) && isShard(filepath.Join(dir, other))) {
			return spoils(other)
		}
		if !indexName.MatchString(other) {
			continue
		}
		fileOf, err := readIndex(filepath.Join(dir, other))
		if err != nil {
			continue
		}
		// A program may write the files of an index one by one, as long as each keeps its tensors.
		needed := map[string]bool{}
		for _, tensor := range fileOf.tensorsIn(name) {
			needed[tensor] = true
		}
		isMember := len(needed) > 0
		for _, e := range entries {
			delete(needed, e.Name)
		}
		isHidden := other == name+indexSuffix && !isMember && !slices.Contains(names, name) && fileOf.isWholeIn(dir)
		if other == name || len(needed) > 0 && len(fileOf.files()) > 1 || isHidden {
			return spoils(other)
		}
	}
	if parts := partsOf(name, names); len(parts) > 0 && slices.Contains(modelNames, name) && !slices.Contains(names, name) {
		return spoils(parts[0])
	}
	return nil
}

func metadataOf(path string) (_ map[string]string, isReadable bool) {
	f, err := openFile(path)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	return f.Metadata, true
}

func isShard(path string) bool {
	metadata, _ := metadataOf(path)
	return metadata[shardingKey] != ""
}

// checkFolderTarget refuses a folder with another writer's model, or with a checkpoint that is protected.
func checkFolderTarget(dir string, last manifest) error {
	names, err := list(dir, "")
	if err != nil {
		return err
	}
	listed, isFirst := last.names(), true
	for _, name := range names {
		path, isOurs := filepath.Join(dir, name), true
		switch {
		case shardName.MatchString(name):
			// Reading every header would be slow, and a writer that has replaced our files began with the first.
			if isFirst || !listed[name] {
				metadata, isReadable := metadataOf(path)
				isOurs = !isReadable || metadata[saveKey] != ""
			}
			isFirst = false
		case name == markerName:
			info, err := os.Stat(path)
			isOurs = err != nil || info.Size() == int64(len(markerText))
		case strings.HasSuffix(name, fileSuffix) || indexName.MatchString(name):
			isOurs = false
		case name != manifestName:
			continue
		}
		if !isOurs {
			return fault.Newf(fault.ErrInvalid, "the folder holds %s, which no sharded save of goc10d wrote, and which this one would replace or be mixed with: save to another folder", name)
		}
		if err := checkUnprotected(path); err != nil {
			return err
		}
	}
	return nil
}
