//go:build cgo

package training

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
)

const maxRanks = 12

// A layout is a mesh, and the use of its dimensions.
type layout struct {
	Way                             shardtest.Way
	Stages, Replicas, Parts, Shards int
	// PartsIn is the dimension whose data-parallel group takes in the parts, as with experts. Without one,
	// the ranks of the parts share a batch, as under tensor parallelism.
	PartsIn string
	// Divider lists the dimensions of the Placements' group.
	Divider []string
	// Under fsdp, the first InNoSync of a step's microbatches are inside NoSync.
	Microbatches, InNoSync int
}

func drawLayout(rng *rand.Rand) layout {
	for {
		l := layout{
			Way:    []shardtest.Way{shardtest.DDP, shardtest.Wrap, shardtest.New}[rng.IntN(3)],
			Stages: 1 + rng.IntN(3), Replicas: 1 + rng.IntN(2), Parts: 1 + rng.IntN(3), Shards: 1 + rng.IntN(3),
			PartsIn: []string{"", "", "replicas", "shards"}[rng.IntN(4)], Divider: []string{"parts"},
		}
		l.Microbatches = 1 + rng.IntN(3)
		l.InNoSync = rng.IntN(l.Microbatches + 1)
		if l.PartsIn != "" {
			l.Divider = [][]string{{"parts"}, {"replicas", "parts"}, {"parts", "shards"}, {"replicas", "parts", "shards"}}[rng.IntN(4)]
		}
		if l.size() <= maxRanks {
			return l
		}
	}
}

func (l layout) size() int { return l.Stages * l.Replicas * l.Parts * l.Shards }

// groups are one rank's.
type groups struct{ stages, replicas, shards, data, divider *c10d.Group }

func (l layout) form(ctx context.Context, g *c10d.Group) (gs groups, _ error) {
	m, err := mesh.New(ctx, g, mesh.Dim{Name: "stages", Size: l.Stages}, mesh.Dim{Name: "replicas", Size: l.Replicas},
		mesh.Dim{Name: "parts", Size: l.Parts}, mesh.Dim{Name: "shards", Size: l.Shards})
	along := func(names ...string) (g *c10d.Group) {
		if err == nil {
			g, err = m.Group(ctx, names...)
		}
		return g
	}
	gs.stages, gs.divider = along("stages"), along(l.Divider...)
	switch l.PartsIn {
	case "replicas":
		gs.replicas, gs.shards, gs.data = along("replicas", "parts"), along("shards"), along("replicas", "parts", "shards")
	case "shards":
		gs.replicas, gs.shards, gs.data = along("replicas"), along("parts", "shards"), along("replicas", "parts", "shards")
	default:
		gs.replicas, gs.shards, gs.data = along("replicas"), along("shards"), along("replicas", "shards")
	}
	return gs, err
}

// rows returns the rows of a batch whose mean loss this rank differentiates: its own, or for a part
// those of all the ranks that the tensor is divided among.
func (gs groups) rows(isPart bool) (rows []int) {
	ranks := []int{gs.data.Rank()}
	for rank := 0; isPart && rank < gs.divider.Size(); rank++ {
		ranks = append(ranks, gs.data.GroupRank(gs.divider.WorldRank(rank)))
	}
	for row := range batchRows {
		if slices.Contains(ranks, row%gs.data.Size()) {
			rows = append(rows, row)
		}
	}
	return rows
}
