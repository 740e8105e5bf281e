//go:build cgo

package training

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/tensor"
)

var (
	seeds     = flag.Uint64("seeds", 48, "how many trials each test draws")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first trial")
)

// drawRuns returns a run, and one that resumes it on another layout.
func drawRuns(t *testing.T, rng *rand.Rand) []run {
	m, dir := drawModel(rng), t.TempDir()
	return []run{{m, drawLayout(rng), "", 0, m.saveStep, dir}, {m, drawLayout(rng), "", m.saveStep, steps, dir}}
}

// start returns the norms and the error of each rank.
func (r run) start(t *testing.T) (norms [][]float64, errs []error) {
	t.Logf("steps %d to %d on %+v", r.from, r.to, r.layout)
	norms, errs = make([][]float64, r.size()), make([]error, r.size())
	c10dtest.Run(t, r.size(), func(t testing.TB, g *c10d.Group) { norms[g.Rank()], errs[g.Rank()] = r.train(t.Context(), g) })
	return norms, errs
}

func TestAnyLayoutTrainsAndResumesAsOneProcessDoes(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runs := drawRuns(t, rand.New(rand.NewPCG(seed, 0)))
			want, wantNorms := runs[0].trainAlone()
			for _, r := range runs {
				norms, errs := r.start(t)
				require.NoError(t, errors.Join(errs...))
				for rank := 0; r.maxNorm > 0 && rank < r.size(); rank++ {
					require.InDeltaSlice(t, wantNorms[r.from:r.to], norms[rank], 1e-10, "the norms of rank %d", rank)
				}
			}
			saved, err := checkpoint.Open(runs[0].dir)
			require.NoError(t, err)
			defer saved.Close()
			for _, w := range runs[0].layers {
				got, err := tensor.New(tensor.CPU, tensor.Float64, w.shape[:]...)
				require.NoError(t, errors.Join(err, saved.Read(w.name, got)))
				assert.InDeltaSlice(t, want[w.name], floats(got), 1e-10, w.name)
			}
		})
	}
}

func TestAMistakeOnAnyLayoutIsAnErrorOnEveryRank(t *testing.T) {
	mistakes := slices.Sorted(maps.Keys(messages))
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		planted := mistakes[seed%uint64(len(mistakes))]
		t.Run(fmt.Sprint("seed ", seed, ": ", planted), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 1))
			runs, spoilt := drawRuns(t, rng), rng.IntN(2)
			for !runs[spoilt].allows(planted) {
				runs, spoilt = drawRuns(t, rng), rng.IntN(2)
			}
			if spoilt == 1 {
				_, errs := runs[0].start(t)
				require.NoError(t, errors.Join(errs...))
			}
			runs[spoilt].mistake = planted
			_, errs := runs[spoilt].start(t)
			require.NotContains(t, errs, nil)
			assert.Regexp(t, messages[planted], errors.Join(errs...))
		})
	}
}
