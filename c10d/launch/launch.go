// Package launch starts the ranks of a job and gives each its group.
//
// [Main] makes each rank a process, and is all that a program needs to run
// alone or under a cluster's launcher:
//
//	func main() {
//		launch.Main(4, func(ctx context.Context, g *c10d.Group) error {
//			return g.Barrier(ctx)
//		})
//	}
//
// [Threads] makes each rank a goroutine, for tests and for programs that must
// stay one process. With either, a rank that fails ends the job, and the
// failure that is reported is the cause and not its effect on a peer.
package launch

import (
	"fmt"

	"github.com/goc10d/goc10d/c10d"
)

// An Option changes how [Main] or [Threads] sets up the ranks.
type Option func(*settings)

// WithConfig sets the configuration that each rank passes to [c10d.Init].
// Its Rank and Size must be zero: the launcher assigns them.
func WithConfig(cfg c10d.Config) Option {
	return func(s *settings) { s.config = cfg }
}

type settings struct {
	config c10d.Config
}

func newSettings(opts []Option) (settings, error) {
	var s settings
	for _, apply := range opts {
		apply(&s)
	}
	if s.config.Rank != 0 || s.config.Size != 0 {
		return s, fmt.Errorf("%w: WithConfig sets Rank or Size, which the launcher assigns", c10d.ErrInvalid)
	}
	return s, nil
}
