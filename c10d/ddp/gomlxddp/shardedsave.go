package gomlxddp

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/facade/agree"
)

const (
	// shardsPath is the variable that says where the state of a sharded optimiser is. In a checkpoint from Save
	// it has the ID of a folder beside that checkpoint, which is positive. Once the state is in memory it has minus
	// the number of updates since, so that a store that has been set back to older weights no longer fits the state.
	shardsPath = ownScope + "/shards"
	// shardsFormat names such a folder by the number of its checkpoint and by its ID.
	shardsFormat = "optimizer-n%07d-%x"

	adviseClear = "to start the optimiser afresh, call Clear on the DDP before NewLoop"
)

// findState makes sure that the optimiser has the state that belongs to the store's variables, or can load
// it. It follows shareStore, so that all ranks come to the same result.
func (r *run) findState() error {
	s := r.ddp.sharded
	id, isSharded := shardsID(r.store)
	switch {
	case (s != nil || isSharded) && r.ddp.trainerSet.size > 1:
		return invalid("a trainer under WrapSharded cannot take turns with another on one store: use Wrap for both")
	case s == nil && isSharded:
		return invalid("the store has been trained under WrapSharded, whose state Wrap cannot use: " + adviseClear)
	case s == nil:
		return nil
	case slices.ContainsFunc(replicated(r.store), isMoment):
		return invalid("the store has the state of one of GoMLX's optimisers, which WrapSharded cannot use: " + adviseClear)
	case isSharded && id <= 0:
		isLost, err := agree.Any(r.ctx, r.group, s.group != r.group || s.updates != -id)
		if isLost {
			return invalid("the sharded optimiser lacks the state that belongs to this store. That is missing from a checkpoint that " +
				"DDP.Save did not write, and does not pass to another group or DDP. Load a checkpoint from DDP.Save, or, " + adviseClear)
		}
		return err
	}
	err := s.close()
	if isSharded {
		s.saved, err = r.findShards(id, err)
	}
	s.group = r.group
	return cmp.Or(err, setShardsID(r.store, id))
}

func shardsID(store *model.Store) (id int64, isSharded bool) {
	v := store.GetVariable(shardsPath)
	if v == nil {
		return 0, false
	}
	return tensors.ToScalar[int64](v.MustValue()), true
}

// setShardsID does not free the old value, which the store of a checkpoint has only borrowed.
func setShardsID(store *model.Store, id int64) error {
	return store.VariableWithValue(shardsPath, id).SetTrainable(false).SetValuePreservingOld(tensors.FromScalar(id))
}

// findShards returns the folder with an ID. It is enough that one rank has loaded the checkpoint.
func (r *run) findShards(id int64, mine error) (string, error) {
	var found string
	if handler, ok := r.store.Loader().(interface{ Dir() string }); ok && handler.Dir() != "" {
		_, next, listErr := listCheckpoints(handler.Dir())
		folders, err := listShards(handler.Dir())
		for _, f := range folders {
			if f.id == id && f.number < next { // A killed Save may have left a part of a later one.
				found = f.path
			}
		}
		mine = cmp.Or(mine, listErr, err)
	}
	if err := agree.Error(r.ctx, r.group, mine); err != nil {
		return "", err
	}
	all, err := c10d.AllGatherValues(r.ctx, r.group, found)
	if found = cmp.Or(all...); found == "" && err == nil {
		err = invalid("the checkpoint lacks the optimiser's state, which Save put beside it in a folder optimizer-n*-%x: "+
			"copy that too, or, "+adviseClear, id)
	}
	return found, err
}

// state leaves out the weights, which GoMLX's checkpoint has.
func (s *sharded) state() map[string]checkpoint.Shard {
	state := s.model.State()
	for _, path := range s.paths {
		delete(state, path)
	}
	return state
}

// load fills a new model, if the run resumes.
func (s *sharded) load(r *run) error {
	if s.saved == "" {
		return nil
	}
	_, err := checkpoint.LoadSharded(r.ctx, r.group, s.saved, s.state())
	if errors.Is(err, c10d.ErrMismatch) {
		return fmt.Errorf("gomlxddp: the rule or the trainable variables are not the checkpoint's (%s): %w", adviseClear, err)
	} else if err != nil {
		return fmt.Errorf("gomlxddp: %w", err)
	}
	s.saved = ""
	return nil
}

// save writes the folder of the shards, and then the checkpoint that refers to it. It is collective.
func (s *sharded) save(r *run, dir string, keep int) error {
	isRoot := r.group.Rank() == 0
	// Ranks that go on to the next step in place of saving get a mismatch here.
	if err := agree.Same(r.ctx, r.group, []string{"Save"}, nil); err != nil {
		return fmt.Errorf("under WrapSharded all ranks must call Save: %w", err)
	}
	var folder shardsFolder
	var err error
	if isRoot {
		folder, err = r.newShardsFolder(dir)
	}
	if err := agree.Error(r.ctx, r.group, err); err != nil {
		return err
	}
	path, err := c10d.BroadcastValue(r.ctx, r.group, folder.path, 0)
	if err == nil && s.model != nil {
		err = checkpoint.SaveSharded(r.ctx, r.group, path, s.state(), nil)
	}
	if err != nil {
		return err
	}
	if isRoot {
		err = catch(func() error { return s.saveVariables(r, folder, dir, keep) })
	}
	if err = agree.Error(r.ctx, r.group, err); err == nil && s.saved != "" {
		s.saved = path // The first may have been deleted with its checkpoint.
	}
	return err
}

func (s *sharded) saveVariables(r *run, folder shardsFolder, dir string, keep int) error {
	store := r.lastUpdate()
	var err error
	switch {
	case s.model != nil:
		err = setShardsID(store, folder.id)
	case s.saved != "": // No update has loaded the state yet.
		err = copyFolder(folder.path, s.saved)
	default:
		err = cmp.Or(setShardsID(store, 0), store.DeleteVariable(shardsPath)) // There is no state yet.
	}
	if err != nil {
		return err
	}
	return save(store, dir, keep)
}

// A shardsFolder holds the optimiser's part of one checkpoint.
type shardsFolder struct {
	path   string
	number int
	id     int64
}

// newShardsFolder names the folder of the next checkpoint, and deletes any that a killed Save has left in its place.
func (r *run) newShardsFolder(dir string) (shardsFolder, error) {
	_, next, err := listCheckpoints(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return shardsFolder{}, err
	}
	id, _ := shardsID(r.store) // State that has not been loaded keeps its ID.
	id = cmp.Or(max(id, 0), rand.Int64()|1)
	folder := shardsFolder{filepath.Join(dir, fmt.Sprintf(shardsFormat, next, id)), next, id}
	return folder, removeShards(dir, func(number int) bool { return number >= next })
}

func listShards(dir string) (folders []shardsFolder, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		f := shardsFolder{path: filepath.Join(dir, entry.Name())}
		if _, err := fmt.Sscanf(entry.Name(), shardsFormat, &f.number, &f.id); err == nil && entry.Name() == fmt.Sprintf(shardsFormat, f.number, f.id) {
			folders = append(folders, f)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return folders, err
}

// removeShards deletes the folders of the checkpoints whose numbers are chosen.
func removeShards(dir string, isChosen func(number int) bool) error {
	folders, err := listShards(dir)
	for _, f := range folders {
		if isChosen(f.number) {
			err = errors.Join(err, os.RemoveAll(f.path))
		}
	}
	return err
}

func copyFolder(dst, src string) error {
	if err := os.CopyFS(dst, os.DirFS(src)); err != nil {
		return err
	}
	return filepath.WalkDir(dst, func(path string, _ fs.DirEntry, err error) error { return cmp.Or(err, flush(path)) })
}
