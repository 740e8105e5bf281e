package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// join checks that node 0 runs the same job, and takes this node's place in it.
func (n *node) join(ctx context.Context) (job jobRecord, err error) {
	job = jobRecord{
		RunID: cmp.Or(n.RunID, rand.Text()), Nodes: n.Nodes, MaxRestarts: n.MaxRestarts,
		MinRanks: n.MinRanks, MinNodes: n.MinNodes, Ranks: n.Ranks,
	}
	if n.NodeRank == 0 {
		job, err = rendezvous.Claim(ctx, n.store, jobKey, job)
	} else {
		job, err = rendezvous.Decode[jobRecord](n.store.Get(ctx, jobKey))
	}
	switch {
	case err != nil:
		return job, fmt.Errorf("hear from c10d run on node 0: %w", err)
	case job.Nodes != n.Nodes || job.MinNodes != n.MinNodes:
		return job, fmt.Errorf("--nnodes is %s here and %s on node 0", formatNodes(n.MinNodes, n.Nodes), formatNodes(job.MinNodes, job.Nodes))
	case job.MinRanks != n.MinRanks:
		return job, fmt.Errorf("--min-ranks is %d here and %d on node 0", n.MinRanks, job.MinRanks)
	case job.MaxRestarts != n.MaxRestarts:
		return job, fmt.Errorf("--max-restarts is %d here and %d on node 0", n.MaxRestarts, job.MaxRestarts)
	case n.RunID != "" && job.RunID != n.RunID:
		return job, fmt.Errorf("--rdzv-id is %q here, and node 0 runs another job", n.RunID)
	case n.NodeRank == anyNodeRank:
		return job, n.claimNextRank(ctx)
	case n.IsElastic(): // a node may come back under its old index
		return job, nil
	}
	claimed, err := n.claimRank(ctx)
	if err == nil && !claimed {
		err = fmt.Errorf("another launcher has taken --node-rank %d", n.NodeRank)
	}
	return job, err
}

func formatNodes(least, most int) string {
	if least == 0 {
		return strconv.Itoa(most)
	}
	return fmt.Sprintf("%d:%d", least, most)
}

func (n node) claimRank(ctx context.Context) (bool, error) {
	mine := nodeRecord{Launcher: rand.Text(), Ranks: n.Ranks}
	held, err := rendezvous.Claim(ctx, n.store, arrivedKey+strconv.Itoa(n.NodeRank), mine)
	return held == mine, err
}

// claimNextRank passes over those that nodes with a --node-rank have taken.
func (n *node) claimNextRank(ctx context.Context) error {
	for {
		next, err := n.store.Add(ctx, countKey, 1)
		if err != nil {
			return err
		}
		if n.NodeRank = int(next); n.NodeRank >= n.Nodes && !n.IsElastic() {
			return fmt.Errorf("it has all its %d nodes: give another job another --rdzv-endpoint", n.Nodes)
		}
		if claimed, err := n.claimRank(ctx); claimed || err != nil {
			return err
		}
	}
}
