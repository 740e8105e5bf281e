package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/internal/testing/turns"
	"github.com/goc10d/goc10d/tensor"
)

// shardedState returns this rank's half of the model and of two moments, each tensor scale times as long.
func shardedState(g *c10d.Group, scale int) (state map[string]checkpoint.Shard, bytes int) {
	return halvesOf(g, slices.Repeat(lengths, 3), scale)
}

func halvesOf(g *c10d.Group, lengths []int, scale int) (state map[string]checkpoint.Shard, bytes int) {
	state = map[string]checkpoint.Shard{}
	for i, length := range lengths {
		half := make([]float32, length*scale/g.Size())
		for j := range half {
			half[j] = float32(i + j)
		}
		state[fmt.Sprint(i)] = checkpoint.Shard{Tensor: tensor.Of(half), Shape: []int{length * scale}, Offset: []int{g.Rank() * len(half)}}
		bytes += g.Size() * tensor.Of(half).Bytes()
	}
	return state, bytes
}

// inTempDir gives all ranks one new folder, and removes it afterwards.
func inTempDir(ctx context.Context, g *c10d.Group, use func(dir string) error) (err error) {
	var dir string
	if g.Rank() == 0 {
		if dir, err = os.MkdirTemp("", "checkpoints"); err != nil {
			return err
		}
		defer os.RemoveAll(dir) //nolint:errcheck // the times are printed by then
	}
	if dir, err = c10d.BroadcastValue(ctx, g, dir, 0); err != nil {
		return err
	}
	return cmp.Or(use(dir), g.Barrier(ctx))
}

// readAll opens a checkpoint, and reads this rank's part without the group.
func readAll(path string, state map[string]checkpoint.Shard) error {
	r, err := checkpoint.Open(path)
	if err != nil {
		return err
	}
	defer r.Close()
	for name, s := range state {
		if err := r.Read(name, s.Tensor, s.Offset...); err != nil {
			return err
		}
	}
	return nil
}

// writePlain writes what the peer reads: a file with only this rank's halves, and no checksums. It returns them as whole tensors.
func writePlain(path string, state map[string]checkpoint.Shard) (map[string]checkpoint.Shard, error) {
	wholes, entries, data := map[string]checkpoint.Shard{}, map[string]any{}, []byte{}
	for name, s := range state {
		wholes[name] = checkpoint.Shard{Tensor: s.Tensor}
		entries[name] = map[string]any{"dtype": "F32", "shape": s.Tensor.Shape(), "data_offsets": []int{len(data), len(data) + s.Tensor.Bytes()}}
		data = append(data, bytesOf(s.Tensor)...)
	}
	header, err := json.Marshal(entries)
	return wholes, cmp.Or(err, os.WriteFile(path, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data), 0o600))
}

func conversion(length, calls int) turns.Case {
	floats, brains := tensor.Of(slices.Repeat([]float32{1}, length)), tensor.Of(make([]tensor.BF16, length))
	return turns.Case{Name: "convert", Bytes: floats.Bytes(), Calls: calls, Run: func() error {
		return cmp.Or(tensor.Convert(brains, floats), tensor.Convert(floats, brains))
	}}
}

// timeCheckpoints does as the peers do: it saves into a new folder, and loads from the page cache.
func timeCheckpoints(ctx context.Context, g *c10d.Group) error {
	state, bytes := shardedState(g, 1)
	saver, err := checkpoint.NewSaver(ctx, g)
	if err != nil {
		return err
	}
	return inTempDir(ctx, g, func(dir string) error {
		var failure error
		read := func(name string, lengths []int) turns.Case {
			state, bytes := halvesOf(g, lengths, 1)
			path := filepath.Join(dir, name)
			failure = cmp.Or(failure, checkpoint.SaveSharded(ctx, g, path, state, nil))
			return turns.Case{Name: name, Bytes: bytes, Calls: 1, Run: func() error { return readAll(path, state) }}
		}
		small, large := read("read_small", slices.Repeat([]int{1024}, 4096)), read("read_large", slices.Repeat([]int{20_000_000}, 3))
		plain := filepath.Join(dir, fmt.Sprint("plain", g.Rank()))
		wholes, err := writePlain(plain, state)
		if err != nil {
			return err
		}
		dir = filepath.Join(dir, "step")
		removeLast := func() {
			if failure = cmp.Or(failure, saver.Wait(ctx), g.Barrier(ctx)); g.Rank() == 0 {
				failure = cmp.Or(failure, os.RemoveAll(dir))
			}
		}
		err = turns.Time(ctx, g,
			turns.Case{Name: "background_save", Bytes: bytes, Calls: 1, Prepare: removeLast, Run: func() error { return saver.Save(ctx, dir, state, nil) }},
			turns.Case{Name: "save", Bytes: bytes, Calls: 1, Prepare: removeLast, Run: func() error { return checkpoint.SaveSharded(ctx, g, dir, state, nil) }},
			turns.Case{Name: "load", Bytes: bytes, Calls: 1, Run: func() error { _, err := checkpoint.LoadSharded(ctx, g, dir, state); return err }},
			turns.Case{Name: "read", Bytes: bytes, Calls: 1, Run: func() error { return readAll(dir, state) }},
			turns.Case{Name: "read_plain", Bytes: bytes, Calls: 1, Run: func() error { return readAll(plain, wholes) }},
			small, large, conversion(1024, 1000), conversion(250_007, 100), conversion(10_000_019, 5),
			turns.Case{Name: "stop_requested", Bytes: 4, Calls: 1000, Run: func() error { _, err := launch.StopRequested(ctx, g); return err }},
		)
		return cmp.Or(err, failure, saver.Close())
	})
}

func measureCheckpointMemory(ctx context.Context, g *c10d.Group, scale int) error {
	state, bytes := shardedState(g, scale)
	return inTempDir(ctx, g, func(dir string) error {
		return reportGrowth(ctx, g, bytes, func() error {
			if err := checkpoint.SaveSharded(ctx, g, dir, state, nil); err != nil {
				return err
			}
			_, err := checkpoint.LoadSharded(ctx, g, dir, state)
			return cmp.Or(err, readAll(dir, state))
		})
	})
}
