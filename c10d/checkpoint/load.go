package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

const broadcastBufferBytes = 25 << 20

// Load fills every rank's tensors from the file at rank 0's path, and returns its metadata.
//
// The file must hold exactly these names, dtypes and shapes, or else the error is
// [c10d.ErrMismatch]. Of names that are tied to one tensor it need hold only one, and those that it holds must
// be equal. It may lack an optimiser's learning rates, which then stay as they are. To skip one of
// its entries, pass the zero Tensor under that name on every rank.
//
// A rank whose path is not rank 0's is refused if it has a different file there. The error matches
// [io/fs.ErrNotExist] only if no rank finds anything at its path, and [ErrFormat] if the file is bad.
//
// No tensor changes until all have arrived, so each rank needs as much host memory again.
func Load(ctx context.Context, g *c10d.Group, path string, tensors map[string]tensor.Tensor) (metadata map[string]string, _ error) {
	err := loading(ctx, g, path, func(c call) (err error) {
		metadata, err = load(c, path, tensors)
		return err
	})
	if err != nil {
		return nil, err
	}
	return metadata, nil
}

// A listing is what the other ranks need to know of rank 0's file.
type listing struct {
	Path     string
	Tensors  []safetensors.Info
	Metadata map[string]string
}

func load(c call, path string, tensors map[string]tensor.Tensor) (map[string]string, error) {
	opened, err := openOnRoot(c, path)
	if err != nil {
		return nil, err
	}
	var file listing
	if c.isRoot() {
		defer opened.Close()
		file = listing{Path: path, Metadata: opened.Metadata}
		for _, t := range opened.Tensors {
			file.Tensors = append(file.Tensors, t.Info)
		}
	}
	if file, err = broadcast(c, file, nil); err != nil {
		return nil, err
	}

	wanted, err := match(file.Tensors, tensors)
	var intos []tensor.Tensor
	var lines []string
	for _, t := range wanted {
		intos, lines = append(intos, tensors[t.Name]), append(lines, fmt.Sprintf("a tensor to load under %q", t.Name))
	}
	// The tensors travel without their names, so ranks that skipped different ones would get the wrong ones.
	if err := c.exchange(err, func(ctx context.Context) error { return agree.Same(ctx, c.g, lines, nil) }); err != nil {
		return nil, err
	}
	staged, err := new(tensorutil.Staging).Alike(intos)
	for i := 0; i < len(staged) && err == nil && c.isRoot(); i++ {
		err = opened.Lookup(wanted[i].Name).Read(c.ctx, staged[i], make([]int, len(wanted[i].Shape)))
	}
	if err := c.exchange(err, func(ctx context.Context) error {
		return c.g.BroadcastCoalesced(ctx, staged, 0, broadcastBufferBytes)
	}); err != nil {
		return nil, err
	}

	if isOtherPath(path, file.Path) {
		err = checkOwnFile(c.ctx, path, file, wanted, staged)
	}
	targets := make([]target, len(wanted))
	for i, t := range wanted {
		targets[i] = target{t.Name, intos[i], func(dst tensor.Tensor) error { return tensor.Copy(dst, staged[i]) }}
	}
	return file.Metadata, fillAll(c, targets, err)
}

// match compares tensors with the file's, and returns those of the file that are not skipped.
func match(inFile []safetensors.Info, tensors map[string]tensor.Tensor) (wanted []safetensors.Info, _ error) {
	state, stored := map[string]Shard{}, map[string]bool{}
	for name, t := range tensors {
		state[name] = Shard{Tensor: t}
	}
	for _, t := range inFile {
		stored[t.Name] = true
	}
	if err := checkStored(state, func(name string) bool { return stored[name] }); err != nil {
		return nil, err
	}
	isSkipped := skipper(state)
	for _, e := range inFile {
		t, listed := tensors[e.Name]
		switch err := raw.Tensor(t).Check(); {
		case isSkipped(e):
		case !listed:
			return nil, misfit("the file has a tensor %q, which was not asked for", e.Name)
		case err != nil:
			return nil, fmt.Errorf("tensor %q: %w", e.Name, err)
		case t.DType() != e.DType || !slices.Equal(t.Shape(), e.Shape):
			return nil, misfit("the file has %q as %v, which does not fit %v", e.Name, e, t)
		default:
			wanted = append(wanted, e)
		}
	}
	return wanted, nil
}

// checkOwnFile keeps a rank that names a file of its own from getting other values than that file has.
// The file may be absent, as it is after a Save of equal tensors to different paths.
func checkOwnFile(ctx context.Context, path string, root listing, wanted []safetensors.Info, received []tensor.Tensor) error {
	own, err := safetensors.OpenFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("its path %s is not rank 0's: %w", path, err)
	}
	defer own.Close()
	differs := func(what string) error {
		return misfit("its file %s differs from rank 0's %s in %s: Load gives every rank the contents of rank 0's file, so pass one path", path, root.Path, what)
	}
	var buffer tensorutil.Staging
	for i, want := range wanted {
		t := own.Lookup(want.Name)
		if t == nil || t.DType != want.DType || !slices.Equal(t.Shape, want.Shape) {
			return differs(fmt.Sprintf("tensor %q", want.Name))
		}
		read, err := buffer.Alike(received[i : i+1])
		if err == nil {
			err = t.Read(ctx, read[0], make([]int, len(t.Shape)))
		}
		if err != nil {
			return err
		}
		digests, err := digestsOf(ctx, []tensor.Tensor{read[0], received[i]})
		if err != nil {
			return err
		} else if digests[0] != digests[1] {
			return differs(fmt.Sprintf("tensor %q", want.Name))
		}
	}
	if len(own.Tensors) != len(root.Tensors) || !maps.Equal(own.Metadata, root.Metadata) {
		return differs("its names or metadata")
	}
	return nil
}
