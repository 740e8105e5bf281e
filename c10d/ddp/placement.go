package ddp

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
)

func checkPlacements(g *c10d.Group, m module.Module, cfg Config) error {
	groups := m.Groups()
	if err := m.CheckPlacements(module.CheckPlacement); err != nil || len(groups) == 0 {
		return err
	}
	for _, divider := range groups {
		if cfg.Uneven && len(module.Intersection(divider, g)) > 1 {
			return fmt.Errorf("with Uneven, the ranks of %q cannot hold the parts of a parameter, since nothing would update the part of one that has joined", divider.Name())
		}
	}
	return groupext.Of(g).Generation().CheckShardable()
}

// equalize gives each tensor the value that the first of its holders has.
func (d *DDP) equalize(ctx context.Context) error {
	for _, g := range d.holders.Groups {
		if err := g.BroadcastCoalesced(ctx, tensorutil.Distinct(d.module.HeldBy(d.holders, g)), 0, broadcastBufferBytes); err != nil {
			return err
		}
	}
	for _, g := range d.outside {
		if err := g.BroadcastCoalesced(ctx, tensorutil.Distinct(d.module.Wholes()), 0, broadcastBufferBytes); err != nil {
			return err
		}
	}
	return nil
}
