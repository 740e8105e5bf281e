package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// Save writes rank 0's tensors and metadata to path. The tensors may be on any device and in any layout.
//
// Each other rank passes no path, or no tensors, or tensors with rank 0's names, dtypes and shapes. Parameters
// from ddp.Module.State and the optimiser's State must have rank 0's values too. So must all tensors under
// another path, since nothing is written there. Others may differ, as running means do. Otherwise the error is
// [c10d.ErrMismatch], as it is for metadata under a key that rank 0 lacks. State that is divided among
// the ranks needs [SaveSharded].
//
// The file is replaced in one step, once the new one is on disk: after a crash, path holds either
// what it held before or the whole new checkpoint. After an error it holds what it held before,
// unless a rank was lost during that step.
func Save(ctx context.Context, g *c10d.Group, path string, tensors map[string]tensor.Tensor, metadata map[string]string) error {
	return collective(ctx, g, "saving", path, func(c call) error {
		err := checkNothingDropped(c, path, tensors, metadata)
		if err != nil {
			return err
		}
		var draft *safetensors.FileDraft
		if c.isRoot() {
			draft, err = safetensors.WriteFile(ctx, groupext.Of(g).Generation(), path, tensors, metadata)
		}
		return c.commit(c.agree(err), func(keep bool) error {
			if keep {
				return draft.Commit()
			} else if draft != nil {
				draft.Discard()
			}
			return nil
		})
	})
}

// An outline is what a rank passes to Save, without the values.
type outline struct {
	Path         string
	Types        map[string]string // the dtype and shape, by name
	MetadataKeys []string          // sorted
	Replicas     []string          // the sorted names of the tensors that are equal on all ranks
}

const useSaveSharded = "Save stores only rank 0's tensors, so use SaveSharded for state that is divided among the ranks"

// checkNothingDropped refuses a Save in which another rank has something that rank 0's file would lack.
func checkNothingDropped(c call, path string, tensors map[string]tensor.Tensor, metadata map[string]string) error {
	own := outline{Path: path, Types: map[string]string{}, MetadataKeys: slices.Sorted(maps.Keys(metadata))}
	var err error
	for name, t := range tensors {
		if tensorutil.IsSet(t) {
			own.Types[name] = fmt.Sprintf("%v%v", t.DType(), t.Shape())
		}
		if raw.Tensor(t).Details().IsReplica {
			own.Replicas = append(own.Replicas, name)
		}
		if c.isRoot() && err == nil {
			err = safetensors.CheckTensor(name, t)
		}
	}
	slices.Sort(own.Replicas)
	root, err := broadcast(c, own, err)
	if err != nil {
		return err
	}
	if path != "" {
		err = checkMetadataKept(metadata, root.MetadataKeys)
	}
	if path != "" && len(own.Types) > 0 && err == nil {
		err = compareTypes(own.Types, root.Types)
	}
	isElsewhere := len(own.Types) > 0 && isOtherPath(path, root.Path)
	anyIs, err := c.any(isElsewhere, err)
	names := root.Replicas
	if anyIs {
		names = slices.Sorted(maps.Keys(root.Types))
	}
	if err != nil || len(names) == 0 || c.g.Size() == 1 {
		return err
	}
	if !c.isRoot() && (path == "" || len(own.Types) == 0) {
		names = nil
	}
	return compareValues(c, own, root, names, tensors)
}

// compareValues refuses a difference from rank 0 in a replica, or in any tensor of a rank with another path.
func compareValues(c call, own, root outline, names []string, tensors map[string]tensor.Tensor) error {
	var values []tensor.Tensor
	for _, name := range names {
		values = append(values, tensors[name])
	}
	digests, err := digestsOf(c.ctx, values)
	want, err := broadcast(c, digests, err)
	if err != nil {
		return err
	}
	for i, name := range names {
		switch _, isReplica := slices.BinarySearch(root.Replicas, name); {
		case digests[i] == want[i]:
		case isOtherPath(own.Path, root.Path):
			return c.agree(misfit("its path is %s where rank 0's is %s, and its tensor %q differs from rank 0's: %s", own.Path, root.Path, name, useSaveSharded))
		case isReplica:
			return c.agree(misfit("its tensor %q differs from rank 0's: %s, or pass no tensors on the other ranks if rank 0's will do", name, useSaveSharded))
		}
	}
	return c.agree(nil)
}

// isOtherPath reports whether a rank names a file of its own.
func isOtherPath(path, rootPath string) bool {
	return path != "" && filepath.Clean(path) != filepath.Clean(rootPath)
}

func compareTypes(own, root map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if want, ok := root[name]; !ok {
			return misfit("it has a tensor %q, which rank 0 lacks: %s", name, useSaveSharded)
		} else if own[name] != want {
			return misfit("it has %q as %s, and rank 0 as %s: %s", name, own[name], want, useSaveSharded)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(root)) {
		if _, ok := own[name]; !ok {
			return misfit("it lacks the tensor %q of rank 0: %s", name, useSaveSharded)
		}
	}
	return nil
}

// checkMetadataKept compares keys only, as a value such as the time or the last loss may well differ between ranks.
func checkMetadataKept(metadata map[string]string, rootKeys []string) error {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if _, found := slices.BinarySearch(rootKeys, key); !found {
			return misfit("it has metadata under %q, which rank 0 lacks: only rank 0's metadata is saved, so gather it there", key)
		}
	}
	return nil
}
