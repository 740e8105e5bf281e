package generation

import (
	"errors"
)

// A Tag names the generation of an elastic job to which a group belongs. It is zero outside such a job.
type Tag struct {
	Job    string
	Number int
	// Replicated says that the job's state is tensors of which every member has a copy.
	Replicated bool
}

// CheckShardable refuses to divide a model among the members of a job that gives them all one member's tensors.
func (t Tag) CheckShardable() error {
	if t.Replicated {
		return errors.New("under elastic.Run, a member's part of the model would be lost with it: " +
			"leave State.Tensors nil, and load the last checkpoint in each generation")
	}
	return nil
}
