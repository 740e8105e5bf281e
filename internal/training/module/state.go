package module

import (
	"fmt"
	"math"
)

// RateSuffix follows a parameter's name in the optimiser's state, for the float64 scalar that holds the
// rate from SetLR. The checkpoints of release 1bc9aa8 have no such entry, so a load may find none.
const RateSuffix = ".scheduled_lr"

// A Rate is the memory of that scalar. It is 0 until SetLR is called, and nil where there is no parameter.
type Rate []float64

// Digest is for comparing rates.
func (r Rate) Digest() int {
	if r == nil {
		return 0
	}
	return int(math.Float64bits(r[0]))
}

// Describe returns a line for comparing rates.
func (r Rate) Describe() []string {
	if r.Digest() == 0 {
		return []string{"the learning rate of its rule"}
	}
	return []string{fmt.Sprint("the learning rate ", r[0], " from SetLR")}
}
