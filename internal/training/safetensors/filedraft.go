package safetensors

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/platform/flock"
	"github.com/goc10d/goc10d/tensor"
)

// A FileDraft is a complete file on disk, beside the path that it is to replace. Its
// writer holds a lock on it, by which a later save tells it from one that a crash has left.
type FileDraft struct {
	file *os.File
	path string
}

// WriteFile writes a draft, which the caller must commit or discard.
func WriteFile(ctx context.Context, tag generation.Tag, path string, tensors map[string]tensor.Tensor, metadata map[string]string) (*FileDraft, error) {
	sources, err := sourcesOf(tensors)
	if err != nil {
		return nil, err
	}
	return writeDraft(ctx, tag, path, sources, metadata)
}

// writeDraft keeps a symbolic link to the old file, and that file's permissions.
func writeDraft(ctx context.Context, tag generation.Tag, path string, sources []source, metadata map[string]string) (*FileDraft, error) {
	c, err := newContents(sources, metadata, nil, maxHeaderBytes)
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, errEmptyPath
	}
	path, old, err := checkTarget(path, c.Entries)
	if err != nil {
		return nil, err
	}

	removeOrphans(filepath.Dir(path), tag)
	if err := probe(filepath.Dir(path)); err != nil {
		return nil, err
	}
	d := &FileDraft{path: path}
	if d.file, err = createLocked(filepath.Dir(path), tag); err != nil {
		return nil, err
	}
	if old != nil {
		_ = d.file.Chmod(old.Mode().Perm()) // some file systems have no permissions
	}
	if err := c.write(ctx, d.file); err != nil {
		d.Discard()
		return nil, err
	}
	return d, nil
}

const unrenamedSuffix = ".unrenamed"

var errEmptyPath = fmt.Errorf("%w: the path is empty", fault.ErrInvalid)

// Commit puts the draft in place. If that fails, the draft stays under a name that the error gives.
func (d *FileDraft) Commit() error {
	defer d.file.Close() // it has been synced
	BeforeStep()
	err := os.Rename(d.file.Name(), d.path)
	if err == nil {
		syncDir(filepath.Dir(d.path))
		return nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the new file was removed before it could be renamed, as by a later generation of an elastic job: %w", err)
	}
	// One name for all attempts keeps them from filling the disk.
	kept := d.path + unrenamedSuffix
	if os.Rename(d.file.Name(), kept) != nil {
		kept = d.file.Name()
	}
	return fmt.Errorf("the path cannot be renamed over (%w), as when a file and not its folder is mounted into a container; "+
		"the complete checkpoint is in %s", errors.Unwrap(err), kept)
}

// Discard removes the draft.
func (d *FileDraft) Discard() {
	_ = errors.Join(os.Remove(d.file.Name()), d.file.Close()) // else the next save removes it
}

// draftName may begin with a mark of the writer's host. In an elastic job, it ends in a
// mark of the job and the number of the generation.
var draftName = regexp.MustCompile(`^\.checkpoint-(?:[0-9a-f]{8}-)?[A-Z2-7]{26,}(?:-([0-9a-f]{8})-(\d+))?$`)

func jobMark(tag generation.Tag) string { return fmt.Sprintf("%08x", checksum([]byte(tag.Job))) }

func draftPrefix() string {
	host, _ := os.Hostname() // a host without a name is like any other
	return fmt.Sprintf(".checkpoint-%08x-", checksum([]byte(host)))
}

func createLocked(dir string, tag generation.Tag) (*os.File, error) {
	suffix := ""
	if tag.Number > 0 {
		suffix = fmt.Sprintf("-%s-%d", jobMark(tag), tag.Number)
	}
	for {
		f, err := os.OpenFile(filepath.Join(dir, draftPrefix()+rand.Text()+suffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return nil, err
		}
		// Another save may take it for an orphan until it is locked. Where nobody can lock, nobody removes.
		locked, lockErr := flock.TryLock(f, true)
		if _, err := os.Stat(f.Name()); (locked || lockErr != nil) && !errors.Is(err, fs.ErrNotExist) {
			return f, nil
		}
		(&FileDraft{file: f}).Discard()
	}
}

// removeOrphans removes the drafts whose writers have died. Some network file systems
// keep locks within a host, so another host's draft must also have lain idle.
//
// It also removes those of the job's earlier generations, whose writers may only be frozen. Such a writer
// renames its draft only if all its peers agreed after it was written, so this finds every one that could.
func removeOrphans(dir string, tag generation.Tag) {
	const minIdle = time.Minute
	entries, _ := os.ReadDir(dir) // creating the new draft reports a bad folder
	for _, e := range entries {
		marks := draftName.FindStringSubmatch(e.Name())
		if !e.Type().IsRegular() || marks == nil {
			continue
		}
		if number, _ := strconv.Atoi(marks[2]); marks[1] == jobMark(tag) && number < tag.Number {
			_ = os.Remove(filepath.Join(dir, e.Name())) // it may just have been renamed
			continue
		}
		if info, err := e.Info(); err != nil || !strings.HasPrefix(e.Name(), draftPrefix()) && time.Since(info.ModTime()) < minIdle {
			continue
		}
		if f, err := os.Open(filepath.Join(dir, e.Name())); err == nil {
			if isOrphan, _ := flock.TryLock(f, false); isOrphan {
				_ = os.Remove(f.Name()) // it may be another user's
			}
			_ = f.Close()
		}
	}
}
