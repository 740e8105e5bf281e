package c10d

import (
	"time"

	"github.com/goc10d/goc10d/internal/groupext"
)

func init() {
	groupext.Of = func(g any) groupext.Group { return extension{g.(*Group)} }
}

// extension implements [groupext.Group].
type extension struct{ g *Group }

func (e extension) Timeout() time.Duration { return e.g.world.plan.Timeout }

func (e extension) FirstFailure() error {
	if failure := e.g.world.failure.Load(); failure != nil {
		return failure
	}
	return nil
}
