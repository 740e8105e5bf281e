package module

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
)

// CheckStageNames returns an error on all the stages if two of them have one of the names. A checkpoint
// would take the two tensors for replicas. The group may be nil.
func CheckStageNames(ctx context.Context, stages *c10d.Group, names []string, advice string) error {
	if stages == nil {
		return nil
	}
	all, err := c10d.AllGatherValues(ctx, stages, names)
	owners := map[string]int{}
	for stage, names := range all {
		for _, name := range names {
			if first, taken := owners[name]; taken {
				return fmt.Errorf("stages %d and %d both have the name %q: %s", first, stage, name, advice)
			}
			owners[name] = stage
		}
	}
	return err
}
