package gomlxddp

import (
	"fmt"
	"hash/crc32"
	"iter"

	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d/ddp"
)

// Sample returns a dataset to train on, of which each rank reads only its own rows. It shuffles the
// numbers below rows anew for each epoch, as a [ddp.Sampler] with that seed does, and cuts them into
// batches of batchRows for all ranks together. The last of an epoch may be short.
//
// The function read makes a batch of the given rows, of which there is at least one.
func (d *DDP) Sample(rows, batchRows int, seed uint64, read func(rows []int) (train.Batch, error)) train.Dataset {
	ds := &dataset{ddp: d, name: "sample"}
	switch {
	case rows < 1 || batchRows < 1:
		ds.err = invalid("Sample needs at least 1 row in all and in a batch, not %d and %d", rows, batchRows)
	case read == nil:
		ds.err = invalid("Sample got a nil function")
	}
	ds.epoch = func(epoch int) iter.Seq2[divisible, error] {
		return func(yield func(divisible, error) bool) {
			batches, err := ddp.Sampler{Rows: rows, Size: 1, Shuffle: true, Seed: seed}.Batches(epoch, batchRows)
			if err != nil {
				yield(divisible{}, err)
				return
			}
			checksum := crc32.ChecksumIEEE(fmt.Appendln(nil, rows, batchRows, seed, epoch))
			for _, batch := range batches {
				slice := func(_ *device, start, end int) (train.Batch, uint32, error) {
					part, err := read(batch[start:end])
					return part, checksum, err
				}
				if !yield(divisible{len(batch), slice}, nil) {
					return
				}
			}
		}
	}
	return ds
}
