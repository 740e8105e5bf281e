package safetensors

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// PyTorch reads whatever safetensors files lie in the folder, so the files of a save cannot wait there
// beside those of the last. They are written into a hidden folder, and renaming the manifest commits
// them where they are. Then they move up. After a crash in between, readers find them in either place,
// and the next save finishes the move.
const (
	draftDirPrefix = ".save-"
	// While files move, this one makes PyTorch fail where it would mix two saves.
	markerName = "incomplete" + fileSuffix
	markerText = "A save was interrupted while it moved its files. goc10d still reads it, and the next save removes this file.\n"
)

func draftDir(dir, id string) string { return filepath.Join(dir, draftDirPrefix+id) }

// A FolderDraft is a sharded save that has begun. Its folder is locked until it is committed or discarded.
type FolderDraft struct {
	ID   string
	dir  string
	lock *folderLock
}

// BeginFolder makes dir if need be, and clears what earlier saves have left unfinished in it.
func BeginFolder(ctx context.Context, tag generation.Tag, dir string) (_ *FolderDraft, err error) {
	if dir == "" {
		return nil, errEmptyPath
	}
	switch info, err := lookUp(ctx, dir); {
	case errors.Is(err, ErrFormat): // a link that leads nowhere
		return nil, fault.Newf(fault.ErrInvalid, "%v", err)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case err == nil && !info.IsDir():
		return nil, fmt.Errorf("%w: it is not a folder", fault.ErrInvalid)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	syncDir(filepath.Dir(filepath.Clean(dir))) // it may be new
	d := &FolderDraft{ID: rand.Text(), dir: dir}
	removeOrphans(dir, generation.Tag{})
	if err := probe(dir); err != nil {
		return nil, err
	}
	if d.lock, err = lockFolder(ctx, tag, dir); err != nil {
		return nil, err
	}
	if err = prepare(dir); err == nil {
		BeforeStep()
		err = os.Mkdir(draftDir(dir, d.ID), 0o777)
	}
	if err != nil {
		d.lock.release()
		return nil, err
	}
	return d, nil
}

func prepare(dir string) error {
	drafts, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	// The manifest is read second, so that it knows of every listed draft that has been committed.
	last, err := readManifest(dir)
	if err != nil && !errors.Is(err, ErrFormat) { // a damaged checkpoint may be replaced
		return err
	}
	if err := checkFolderTarget(dir, last); err != nil {
		return err
	}
	for _, e := range drafts {
		switch id, isDraft := strings.CutPrefix(e.Name(), draftDirPrefix); {
		case !isDraft || !saveID.MatchString(id):
		case id == last.ID:
			if err := moveUp(dir, last); err != nil {
				return err
			}
		default:
			BeforeStep()
			_ = os.RemoveAll(draftDir(dir, id)) // a rank of that save may still be writing, and the next save tries again
		}
	}
	return nil
}

// await waits for what another rank has made. It allows for a file system whose listings also lag a little.
func await(ctx context.Context, path string) error {
	const maxLag = 2 * time.Second
	for start := time.Now(); ; {
		_, err := lookUp(ctx, path)
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if time.Since(start) > maxLag {
			return fault.Newf(fault.ErrInvalid, "all ranks must see one folder, and this one lacks what another has put there: %v", err)
		}
		if err := timeouts.Sleep(ctx, timeouts.Poll); err != nil {
			return err
		}
	}
}

// WriteShards writes the file of one rank into the draft with the given ID.
func WriteShards(ctx context.Context, dir, id string, rank int, tensors map[string]tensor.Tensor, offsets map[string][]int) (Member, error) {
	sources, err := sourcesOf(tensors)
	if err != nil {
		return Member{}, err
	}
	places := sharding{}
	for name := range tensors {
		places[name] = savedOffsets{append([]int{}, offsets[name]...)} // PyTorch refuses null
	}
	placesText, _ := json.Marshal(places) // numbers cannot fail
	c, err := newContents(sources, nil, map[string]string{versionKey: "1.0", shardingKey: string(placesText), saveKey: id}, maxHeaderBytes)
	if err == nil {
		err = await(ctx, draftDir(dir, id))
	}
	if err != nil {
		return Member{}, err
	}
	name := fmt.Sprintf("shard-%05d-model-00001-of-00001%s", rank+1, fileSuffix)
	BeforeStep()
	f, err := os.Create(filepath.Join(draftDir(dir, id), name))
	if err != nil {
		return Member{}, err
	}
	if err := cmp.Or(c.write(ctx, f), f.Close()); err != nil {
		return Member{}, err
	}
	return Member{Name: name, FirstTensor: c.Entries[0].Name, HeaderChecksum: checksum(c.start[lengthBytes:])}, nil
}

// Commit makes the given files the checkpoint. If it fails, the last one stays, unless the error says otherwise.
func (d *FolderDraft) Commit(files []Member, metadata map[string]string) error {
	m := manifest{Version: manifestVersion, ID: d.ID, Metadata: metadata, Files: files}
	if err := d.placeManifest(m); err != nil {
		d.Discard()
		return err
	}
	defer d.lock.release()
	if err := moveUp(d.dir, m); err != nil {
		return fmt.Errorf("the checkpoint is saved, but PyTorch cannot read it, as its files did not move into place: %w", err)
	}
	return nil
}

func (d *FolderDraft) placeManifest(m manifest) error {
	text, draft := m.encode(), draftDir(d.dir, d.ID)
	if len(text) > maxHeaderBytes {
		return fmt.Errorf("%w: the metadata take %d bytes, and the limit is %d", fault.ErrInvalid, len(text), maxHeaderBytes)
	}
	for _, member := range m.Files {
		if err := await(context.Background(), filepath.Join(draft, member.Name)); err != nil {
			return err
		}
	}
	// The marker is written early, so that a full disk cannot stop the move.
	for name, content := range map[string][]byte{manifestName: text, markerName: []byte(markerText)} {
		BeforeStep()
		f, err := os.Create(filepath.Join(draft, name))
		if err != nil {
			return err
		}
		_, err = f.Write(content)
		if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	syncDir(draft)
	syncDir(d.dir)
	BeforeStep()
	if err := os.Rename(filepath.Join(draft, manifestName), filepath.Join(d.dir, manifestName)); err != nil {
		return err
	}
	syncDir(d.dir)
	return nil
}

// moveUp replaces the folder's shards with those of the committed draft. It may be repeated after a crash.
func moveUp(dir string, m manifest) error {
	draft, listed := draftDir(dir, m.ID), m.names()
	present, err := list(dir, fileSuffix)
	step := func(do func() error) {
		if err == nil {
			BeforeStep()
			if err = do(); errors.Is(err, fs.ErrNotExist) { // it was done before the crash
				err = nil
			}
		}
	}
	move := func(name string) {
		step(func() error { return os.Rename(filepath.Join(draft, name), filepath.Join(dir, name)) })
	}
	// A writer that was frozen may have lost its lock, and the files may by now be those of a later save.
	remove := func(name string) {
		step(func() error {
			if current, err := readManifest(dir); err != nil || current.ID != m.ID {
				return err
			}
			return os.Remove(filepath.Join(dir, name))
		})
	}
	move(markerName)
	for _, stale := range slices.DeleteFunc(present, func(name string) bool { return listed[name] || !shardName.MatchString(name) }) {
		remove(stale)
	}
	for _, member := range m.Files {
		move(member.Name)
	}
	syncDir(dir)
	remove(markerName)
	step(func() error { return os.RemoveAll(draft) })
	return err
}

// Discard removes the draft.
func (d *FolderDraft) Discard() {
	_ = os.RemoveAll(draftDir(d.dir, d.ID)) // else the next save removes it
	d.lock.release()
}
