package launcher

import (
	"errors"
	"fmt"
	"time"

	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

const (
	// DefaultGrace is the time that ranks get to stop before they are killed.
	DefaultGrace       = 10 * time.Second
	defaultNodeTimeout = 10 * time.Minute

	maxRanksPerNode = 1024
	maxNodes        = 4096
)

// A Spec describes one node's part of a job. Start from [NewSpec] or [SpecFromEnvironment].
type Spec struct {
	Path string
	Args []string // from Args[0] on
	Dir  string

	Ranks int // on this node
	Nodes int // at most
	// Either of these makes the job elastic. MinNodes is then below Nodes.
	MinRanks, MinNodes int
	NodeRank           int // or anyNodeRank

	MasterAddr string // one node: loopback if empty
	MasterPort int    // if 0, a free port on one node and torchrun's default on several
	RunID      string // if empty, node 0 makes one up
	Role       string
	// isHost says whether this node serves the store, where it has no node rank and cannot tell by itself.
	isHost *bool

	MaxRestarts int
	// NoToken leaves the store open, as does C10D_NO_TOKEN.
	NoToken bool
	// Python says that the ranks cannot prove a token.
	Python bool
	token  rendezvous.Token

	// hostTimeout is that of C10D_HOST_TIMEOUT, for the store.
	hostTimeout time.Duration

	output
	// RankZeroDirect gives rank 0 the launcher's own standard output, unless that is to be logged or hidden.
	RankZeroDirect bool

	Grace        time.Duration
	GraceSetting string // what a user sets to lengthen Grace
	NodeTimeout  time.Duration
}

// anyNodeRank makes the node that can serve the store node 0, and numbers the others as they arrive.
const anyNodeRank = -1

// NewSpec returns the defaults: one rank on one node.
func NewSpec() Spec {
	return Spec{
		Ranks: 1, Nodes: 1, Role: "default", output: output{label: "[rank ${rank}] "},
		Grace: DefaultGrace, GraceSetting: "--grace-period", NodeTimeout: defaultNodeTimeout,
	}
}

func (s Spec) validate() error {
	switch {
	case s.Ranks < 1 || s.Ranks > maxRanksPerNode:
		return fmt.Errorf("a node runs 1 to %d ranks, not %d", maxRanksPerNode, s.Ranks)
	case s.Nodes < 1 || s.Nodes > maxNodes:
		return fmt.Errorf("--nnodes must be 1 to %d, not %d", maxNodes, s.Nodes)
	case s.NodeRank >= s.Nodes:
		return fmt.Errorf("--node-rank must be 0 to %d with --nnodes %d, not %d", s.Nodes-1, s.Nodes, s.NodeRank)
	case s.Nodes > 1 && s.MasterAddr == "":
		return errors.New("a job of several nodes needs --master-addr or --rdzv-endpoint, the address of node 0 " +
			"(or PET_MASTER_ADDR or PET_RDZV_ENDPOINT)")
	case s.MasterPort < 0 || s.MasterPort > 65535:
		return fmt.Errorf("--master-port must be 0 to 65535, not %d", s.MasterPort)
	case s.MaxRestarts < 0:
		return fmt.Errorf("--max-restarts must be 0 or more, not %d", s.MaxRestarts)
	case s.IsElastic() && s.Nodes*s.Ranks > generation.MaxMembers:
		return fmt.Errorf("an elastic job has at most %d ranks, not %d", generation.MaxMembers, s.Nodes*s.Ranks)
	case s.MinRanks < 0 || s.MinRanks > s.Nodes*s.Ranks:
		return fmt.Errorf("--min-ranks must be 1 to %d, the ranks of the whole job, not %d", s.Nodes*s.Ranks, s.MinRanks)
	}
	return nil
}

// IsElastic reports whether the job goes on when ranks come and go.
func (s Spec) IsElastic() bool { return s.MinRanks != 0 || s.MinNodes != 0 }
