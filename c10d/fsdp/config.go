package fsdp

import (
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// Config tunes a [Model]. The zero value suits most. All ranks pass the same, devices apart.
type Config struct {
	// These are as in [optim.Config].
	NoDecay       func(name string) bool
	MaxNorm       float64
	SkipNonFinite bool
	Stages        *c10d.Group
	Tied          []string

	// Replicas is the group of the ranks that hold the same rows in other copies of the model. With shards
	// inside a host and replicas across hosts, only a shard of each gradient crosses the network, once a step.
	Replicas *c10d.Group
	// Wire may be [tensor.BFloat16], in which gradients then travel between the shards, as do the trained
	// parameters that [New] lends. Frozen tensors, the shards and the optimiser keep their precision.
	Wire tensor.DType
	// Device is where [New] keeps its tensors. [Wrap] follows the module.
	Device tensor.Device
}

func (c Config) validate() error {
	if c.Wire != 0 && c.Wire != tensor.BFloat16 {
		return fmt.Errorf("the dtype of Wire is %v, and can only be bfloat16", c.Wire)
	}
	return nil
}

// describe returns a line for each setting that the ranks must agree on.
func (c Config) describe(rule optim.Rule, names []string) []string {
	lines := []string{
		fmt.Sprintf("the rule %T%+[1]v", rule), fmt.Sprint("Wire ", c.Wire), fmt.Sprint("MaxNorm ", c.MaxNorm),
		fmt.Sprint("SkipNonFinite ", c.SkipNonFinite), fmt.Sprint("Replicas set ", c.Replicas != nil), fmt.Sprint("Stages set ", c.Stages != nil),
	}
	for _, name := range names {
		lines = append(lines, fmt.Sprintf("NoDecay %v for %q", c.NoDecay != nil && c.NoDecay(name), name))
	}
	return lines
}
