package gomlxddp

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/support/fsutil"
)

const (
	// stagingName is the folder in which a checkpoint is written. GoMLX's loader ignores folders.
	stagingName = ".gomlxddp"
	// numberFormat starts the name of a checkpoint. GoMLX loads the one whose name sorts last.
	numberFormat = "checkpoint-n%07d-"
)

// Save has rank 0 add a GoMLX checkpoint of the last update to dir, and delete all but the newest keep,
// or none if keep is -1. It involves no other rank, and does nothing on them.
//
// After [WrapSharded] it is collective. Each rank also writes its share of the optimiser's state, into
// a folder inside rank 0's dir, which all must see.
//
// It takes the place of [checkpoint.Handler.Save], which leaves a folder that cannot be loaded if it is
// killed, and numbers its files wrongly if another process has saved since the handler was made.
func (d *DDP) Save(dir string, keep int) error {
	switch {
	case d.run == nil:
		return invalid("Save needs an earlier call of NewLoop")
	case dir == "":
		return invalid("Save needs the name of a folder")
	case keep < 1 && keep != -1:
		return invalid("Save can keep 1 checkpoint or more, or -1 for all, but not %d", keep)
	case d.sharded == nil && d.run.group.Rank() > 0:
		return nil
	}
	err := catch(func() error {
		dir := fsutil.MustReplaceTildeInDir(dir) // as the loader does
		if d.sharded != nil {
			return d.sharded.save(d.run, dir, keep)
		}
		return save(d.run.lastUpdate(), dir, keep)
	})
	if err != nil {
		return fmt.Errorf("gomlxddp: saving in %s: %w", dir, err)
	}
	return nil
}

// lastUpdate returns a store that borrows the values of this moment, without any steps accumulated since.
func (r *run) lastUpdate() *model.Store {
	store := model.NewStore()
	for path, value := range r.store.IterParams() {
		store.SetParam(path, value)
	}
	for _, v := range replicated(r.store) {
		value := r.buffers.saved[v]
		if value == nil {
			value = v.MustValue()
		}
		store.VariableWithValue(v.Path(), value)
	}
	return store
}

func save(store *model.Store, dir string, keep int) (err error) {
	staging := filepath.Join(dir, stagingName)
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	if err := os.MkdirAll(staging, checkpoint.DirPermMode); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	handler, err := checkpoint.Build(store).Dir(staging).Done()
	if err != nil {
		return err
	}
	if err := handler.Save(); err != nil {
		return err
	}
	staged, err := handler.ListCheckpoints()
	if err != nil {
		return err
	}

	names, next, err := listCheckpoints(dir)
	if err != nil {
		return err
	}
	name := fmt.Sprintf(numberFormat, next) + strings.TrimPrefix(staged[0], fmt.Sprintf(numberFormat, 0))
	// A checkpoint exists for the loader while its JSON file does, so that comes last and goes first.
	for _, suffix := range []string{checkpoint.BinDataSuffix, checkpoint.JsonNameSuffix} {
		from := filepath.Join(staging, staged[0]+suffix)
		if err := flush(from); err != nil {
			return err
		}
		if err := os.Rename(from, filepath.Join(dir, name+suffix)); err != nil {
			return err
		}
	}
	if err := flush(dir); err != nil || keep == -1 {
		return err
	}
	names = append(names, name)
	deleted := max(0, len(names)-keep)
	for _, old := range names[:deleted] {
		for _, suffix := range []string{checkpoint.JsonNameSuffix, checkpoint.BinDataSuffix} {
			if err := os.Remove(filepath.Join(dir, old+suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	var oldest int
	if _, err := fmt.Sscanf(names[deleted], numberFormat, &oldest); err != nil {
		return err
	}
	return removeShards(dir, func(number int) bool { return number < oldest })
}

// listCheckpoints returns the names of the checkpoints in dir, oldest first, and the number of the next.
func listCheckpoints(dir string) (names []string, next int, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, isJSON := strings.CutSuffix(entry.Name(), checkpoint.JsonNameSuffix)
		var number int
		if _, err := fmt.Sscanf(name, numberFormat, &number); err == nil && isJSON {
			names, next = append(names, name), number+1
		}
	}
	return names, next, err
}

// flush waits until a file or folder is on the disk.
func flush(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
