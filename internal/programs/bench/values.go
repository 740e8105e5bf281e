package bench

import (
	"context"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// A valueCall sends the bytes of src as a Go value. Its results are new memory, so
// only a check passes a dst to copy them into, and the calls that are timed pass nil.
type valueCall func(ctx context.Context, g *c10d.Group, dst, src []byte) error

type (
	// smallStruct is pointer-free.
	smallStruct struct {
		Score             float64
		Rank, Index, Step int64
	}
	// record is copied part by part.
	record struct {
		Name string
		Data []byte
	}
)

func valueForms() []*Op {
	same := func(data []byte) []byte { return data }
	small := valueForm("all_gather", "values_struct", allGatherAs(
		func(data []byte) smallStruct { return *(*smallStruct)(unsafe.Pointer(&data[0])) },
		func(v smallStruct) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v)) }))
	small.shareBytes = int(unsafe.Sizeof(smallStruct{}))
	return []*Op{
		small,
		valueForm("all_gather", "values", allGatherAs(same, same)),
		valueForm("all_gather", "values_record", allGatherAs(
			func(data []byte) record { return record{"name", data} }, func(r record) []byte { return r.Data })),
		valueForm("all_gather", "values_gob", allGatherAs(
			func(data []byte) map[string][]byte { return map[string][]byte{"name": data} },
			func(m map[string][]byte) []byte { return m["name"] })),
		// This is the yardstick for what the new memory of a value costs.
		valueForm("all_gather", "allocating", func(ctx context.Context, g *c10d.Group, dst, src []byte) error {
			all := make([]byte, g.Size()*len(src))
			err := g.AllGather(ctx, tensor.Of(all), tensor.Of(src))
			copy(dst, all)
			return err
		}),
		valueForm("gather", "values", func(ctx context.Context, g *c10d.Group, dst, src []byte) error {
			all, err := c10d.GatherValues(ctx, g, src, root)
			concatenate(dst, all, same)
			return err
		}),
		valueForm("broadcast", "value", func(ctx context.Context, g *c10d.Group, dst, src []byte) error {
			got, err := c10d.BroadcastValue(ctx, g, src, root)
			copy(dst, got)
			return err
		}),
		valueForm("ping_pong", "value", pingPongValue),
	}
}

func valueForm(flat, suffix string, c valueCall) *Op {
	op := formOf(flat, suffix, 0, nil)
	op.onValues = c
	op.call = func(ctx context.Context, g *c10d.Group, _, src tensor.Tensor) error {
		return c(ctx, g, nil, bytesOf(src))
	}
	return op
}

// bytesOf is for contiguous host memory.
func bytesOf(t tensor.Tensor) []byte { return unsafe.Slice((*byte)(t.UnsafePointer()), t.Bytes()) }

func allGatherAs[T any](wrap func([]byte) T, unwrap func(T) []byte) valueCall {
	return func(ctx context.Context, g *c10d.Group, dst, src []byte) error {
		all, err := c10d.AllGatherValues(ctx, g, wrap(src))
		concatenate(dst, all, unwrap)
		return err
	}
}

func concatenate[T any](dst []byte, values []T, unwrap func(T) []byte) {
	for i := 0; i < len(values) && len(dst) > 0; i++ {
		dst = dst[copy(dst, unwrap(values[i])):]
	}
}

func pingPongValue(ctx context.Context, g *c10d.Group, dst, data []byte) error {
	err := inTurns(g,
		func(peer int) error { return c10d.SendValue(ctx, g, data, peer, 0) },
		func(peer int) (err error) {
			data, _, err = c10d.RecvValue[[]byte](ctx, g, peer, 0)
			return err
		})
	copy(dst, data)
	return err
}
