package main

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"

	"github.com/gomlx/compute/dtypes/bfloat16"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tests/gomlx/transformer"
)

// A variable gives about so many values to a result.
const samples = 4096

func (w *worker) writeResult(g *c10d.Group) error {
	result, err := summarize(w.trainer, w.result)
	if err != nil {
		return err
	}
	result.Backend = fmt.Sprintf("%s, over %s", w.trainer.Backend().Description(), g.Backend())
	data, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return os.WriteFile(fmt.Sprintf("rank%d.json", g.Rank()), data, 0o600)
}

// summarize adds the trainer's variables to r.
func summarize(trainer *train.Trainer, r transformer.Result) (transformer.Result, error) {
	byPath := func(a, b *model.Variable) int { return strings.Compare(a.Path(), b.Path()) }
	for _, v := range slices.SortedFunc(trainer.Store().IterVariables(), byPath) {
		if !v.Trainable && !strings.HasSuffix(v.Path(), "_moment") {
			continue
		}
		value, err := v.Value()
		if err != nil {
			return r, err
		}
		if err := value.ConstBytes(func(b []byte) { r.Checksum = crc32.Update(r.Checksum, crc32.IEEETable, b) }); err != nil {
			return r, err
		}
		if err := value.ConstFlatData(func(flat any) {
			if v.Trainable {
				r.Weights, r.Last = r.Weights+value.Size(), appendSample(r.Last, flat, value.Size())
			} else if strings.HasSuffix(v.Path(), "_1st_moment") {
				r.Moments = appendSample(r.Moments, flat, value.Size())
			}
		}); err != nil {
			return r, err
		}
	}
	return r, nil
}

// appendSample takes an odd stride, which reaches all columns of a matrix.
func appendSample(sample []float64, flat any, size int) []float64 {
	for i := 0; i < size; i += size/samples | 1 {
		switch flat := flat.(type) {
		case []float32:
			sample = append(sample, float64(flat[i]))
		case []bfloat16.BFloat16:
			sample = append(sample, float64(flat[i].Float32()))
		}
	}
	return sample
}
