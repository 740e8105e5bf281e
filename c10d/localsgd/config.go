package localsgd

import (
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
)

// Config says how often and how the ranks average. All ranks pass the same.
type Config struct {
	// Every is the number of steps in a round, and is at least 1.
	Every int
	// Outer updates the outer parameters, and takes for their gradient how far the round has lowered them on
	// average. Nil stands for the plain average. DiLoCo's is optim.SGD{LR: 0.7, Momentum: 0.9, Nesterov: true}.
	Outer optim.Rule
	// Hook averages those changes, as [ddp.CompressInt8] does. It may be nil.
	Hook ddp.Hook
}

// rule uses the fact that a whole step along the average change ends at the average.
func (c Config) rule() optim.Rule {
	if c.Outer == nil {
		return optim.SGD{LR: 1}
	}
	return c.Outer
}

func (c Config) validate() error {
	if c.Every < 1 {
		return fmt.Errorf("Config.Every is %d, and must be at least 1", c.Every)
	}
	lr := 1.0
	switch rule := c.Outer.(type) {
	case optim.SGD:
		lr = rule.LR
	case optim.Adam:
		lr = rule.LR
	case optim.AdamW:
		lr = rule.LR
	case optim.Elementwise:
		lr = rule.LR
	}
	if lr == 0 {
		return errors.New("the outer rule has an LR of 0, which would undo every round")
	}
	return nil
}

// describe returns a line for each setting that the ranks must agree on. Package ddp compares the hook.
func (c Config) describe() []string {
	return []string{fmt.Sprint("Every ", c.Every), fmt.Sprintf("the outer rule %T%+[1]v", c.rule())}
}
