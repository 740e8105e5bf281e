package safetensors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// maxLinks is the longest chain of symbolic links that Linux follows.
const maxLinks = 40

// Tests replace these to stand for a network file system.
var (
	statPath = os.Stat
	// maxStale is a little more than the minute for which an NFS client, by default, trusts what it knows of a folder.
	maxStale = 65 * time.Second
)

// lookUp is os.Stat with an error that matches [fs.ErrNotExist] only if nothing is there.
//
// An NFS client remembers that a name was absent, also after another host has made it. Listing the folder above
// refreshes that memory. Where it does not, the listing still shows the name, which is then worth waiting for.
func lookUp(ctx context.Context, path string) (fs.FileInfo, error) {
	for start, tries := time.Now(), 0; ; tries++ {
		info, err := statPath(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return info, err
		}
		if err := checkListed(path, err); err != nil {
			return nil, err
		}
		if time.Since(start) > maxStale {
			return nil, fault.Newf(fault.ErrUnavailable, "the file system lists %s, but has called it absent for %v", path, maxStale)
		}
		if tries > 0 {
			if err := timeouts.Sleep(ctx, timeouts.Poll); err != nil {
				return nil, err
			}
		}
	}
}

// checkListed takes a path whose lookup has failed with absent. It returns nil if the listings say otherwise.
func checkListed(path string, absent error) error {
	missing, link := firstMissing(path), ""
	for range maxLinks {
		text, err := os.Readlink(missing)
		if err != nil {
			break
		}
		link = cmp.Or(link, fmt.Sprintf("%s is a link to %s", filepath.Base(missing), text))
		missing = firstMissing(linkTarget(missing, text))
	}
	switch {
	case isListed(missing):
		return nil
	case link != "":
		return damaged("%s, which is not there", link)
	}
	return absent
}

// firstMissing returns the shortest part of path that leads nowhere, or path itself.
func firstMissing(path string) string {
	for {
		path = strings.TrimRight(path, "/")
		dir, _ := filepath.Split(path) // filepath.Dir would take "gone/.." for a folder that is there
		if _, err := statPath(dir); dir == "" || !errors.Is(err, fs.ErrNotExist) {
			return path
		}
		path = dir
	}
}

func isListed(path string) bool {
	parent, name := filepath.Split(path)
	dir, err := os.Open(parent + ".")
	if err != nil {
		return false // the lookup is then all that can be known
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	return slices.Contains(names, name)
}

// linkTarget returns the path that a link's text stands for.
func linkTarget(link, text string) string {
	if filepath.IsAbs(text) {
		return text
	}
	// The folder is resolved first, since ".." after a link does not undo that link.
	dir, _ := filepath.Split(link)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return filepath.Join(dir, text)
}
