package gomlxddp

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
)

// seedPath is the variable from which every step's random numbers derive. Since they depend on nothing
// else but the step and the rank, one rank's checkpoint holds the random state of any number of ranks.
const seedPath = ownScope + "/seed"

// allRanks stands for the rank where all must draw the same numbers.
const allRanks = -1

// seedVariable returns the seed. A new one derives from the store's random state, and so from any seed
// that the program has set.
func (r *run) seedVariable(g *graph.Graph) (*model.Variable, error) {
	if v := r.store.GetVariable(seedPath); v != nil {
		return v, nil
	}
	state, err := bytesOf(r.store.RNGStateVariable(g).MustValue())
	if err != nil {
		return nil, err
	}
	return r.store.VariableWithValue(seedPath, hash(state)).SetTrainable(false), nil
}

// reseed does nothing before there is a seed, so the first weights are those that GoMLX alone would draw.
func (r *run) reseed(rank int) error {
	v := r.store.GetVariable(seedPath)
	if v == nil {
		return nil
	}
	seed := tensors.ToScalar[int64](v.MustValue())
	// Trainers that take turns each draw their own. One that trains alone has another place after a resume
	// if the program makes the loop of a phase that is over.
	if r.updatesOfOthers(r.ddp.place) > 0 {
		seed += int64(r.ddp.place)
	}
	return r.store.SetRNGStateFromSeed(hash(fmt.Appendln(nil, seed, r.steps, rank)))
}

func hash(data []byte) int64 {
	sum := sha256.Sum256(data)
	return int64(binary.LittleEndian.Uint64(sum[:]))
}
