package liveness

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// A Member is what all ranks know of a rank.
type Member struct {
	Host, IP string
	Port     int
	Secret   string // which its listener asks for
}

// String names the member's host.
func (p Member) String() string { return fmt.Sprintf("%.64q at %s", p.Host, p.IP) }

func (p Member) address() string { return net.JoinHostPort(p.IP, strconv.Itoa(p.Port)) }

// exchange returns all members. Rank 0 collects them, so each other rank makes two requests.
func exchange(ctx context.Context, cfg Config, own Member) (all []Member, err error) {
	const allKey = "all"
	if cfg.Rank != 0 {
		if err = cfg.Store.Set(ctx, strconv.Itoa(cfg.Rank), rendezvous.Encode(own)); err == nil {
			all, err = rendezvous.Decode[[]Member](cfg.Store.Get(ctx, allKey))
		}
		if err == nil && len(all) != cfg.Size {
			err = fmt.Errorf("the store holds the addresses of %d ranks, and not of %d", len(all), cfg.Size)
		}
		return all, err
	}
	for all = []Member{own}; len(all) < cfg.Size; {
		next, err := rendezvous.Decode[Member](cfg.Store.Get(ctx, strconv.Itoa(len(all))))
		if err != nil {
			return nil, err
		}
		all = append(all, next)
	}
	return all, cfg.Store.Set(ctx, allKey, rendezvous.Encode(all))
}

// ranksBeside returns the ranks on a rank's host, itself among them.
func (m *Monitor) ranksBeside(rank int) (ranks []int) {
	for other, p := range m.members {
		if p.Host == m.members[rank].Host && p.IP == m.members[rank].IP {
			ranks = append(ranks, other)
		}
	}
	return ranks
}
