package fsdp

import (
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// Config tunes a [Model]. The zero value suits most. All ranks pass the same, devices apart.
type Config struct {
	// These are as in [optim.Config].
	NoDecay       func(name string) bool
	RuleFor       func(name string) optim.Rule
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
	// Compute may be [tensor.BFloat16], for [New]. Passes then borrow all float32 and float64 parameters, and
	// their gradients, in that type. Init, the shards, the sums of gradients and the optimiser keep each parameter's
	// own type. Add Wire to send the gradients in half the bytes too, which rounds their average.
	Compute tensor.DType
	// Device is where [New] keeps its tensors. [Wrap] follows the module.
	Device tensor.Device
}

func (c Config) validate() error {
	if c.Wire != 0 && c.Wire != tensor.BFloat16 {
		return fmt.Errorf("the dtype of Wire is %v, and can only be bfloat16", c.Wire)
	}
	if c.Compute == tensor.Float16 {
		return errors.New("the dtype of Compute is float16, in which small gradients vanish unless the loss is scaled: use bfloat16")
	}
	if c.Compute != 0 && c.Compute != tensor.BFloat16 {
		return fmt.Errorf("the dtype of Compute is %v, and can only be bfloat16", c.Compute)
	}
	return nil
}

// narrowed returns the type to which a setting such as Wire, if it is set, rounds a tensor of the given type.
func narrowed(dtype, setting tensor.DType) tensor.DType {
	if setting != 0 && (dtype == tensor.Float32 || dtype == tensor.Float64) {
		return setting
	}
	return dtype
}

// describe returns a line for each setting that the ranks must agree on.
func (c Config) describe(rule optim.Rule, names []string) []string {
	lines := []string{
		describeRule(rule), fmt.Sprint("Wire ", c.Wire), fmt.Sprint("Compute ", c.Compute), fmt.Sprint("MaxNorm ", c.MaxNorm),
		fmt.Sprint("SkipNonFinite ", c.SkipNonFinite), fmt.Sprint("Replicas set ", c.Replicas != nil), fmt.Sprint("Stages set ", c.Stages != nil),
	}
	for _, name := range names {
		lines = append(lines, fmt.Sprintf("NoDecay %v for %q", c.NoDecay != nil && c.NoDecay(name), name))
		if own := c.ruleFor(name); own != nil {
			lines = append(lines, fmt.Sprintf("%s for %q", describeRule(own), name))
		}
	}
	return lines
}

func (c Config) ruleFor(name string) optim.Rule {
	if c.RuleFor == nil {
		return nil
	}
	return c.RuleFor(name)
}

func describeRule(rule optim.Rule) string { return fmt.Sprintf("the rule %T%+[1]v", rule) }
