package rendezvous

import (
	"cmp"
	"context"
	"os"
	"strconv"

	"github.com/goc10d/goc10d/c10d/store"
)

// HostID is equal for processes that share a running kernel and a network namespace.
func HostID() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	name, _ := os.Hostname()
	return cmp.Or(string(boot), name) + network
}

// A resident is a rank as its host sees it.
type resident struct {
	Host string
	Keep *int `json:",omitempty"` // the local rank that it already has
}

// LocalRank returns this rank's number among the ranks on its host. All ranks call it, on keys of their own.
//
// The ranks work it out themselves, since some launchers give no such number, and one launcher does not know of
// another on its host. Rank 0 does so for all, which keeps the job's requests proportional to its size.
func (p Plan) LocalRank(ctx context.Context, s store.Store) (int, error) {
	const resultKey = "all"
	self := resident{Host: HostID()}
	if exclusive, ok := p.store.(Exclusive); ok {
		self.Keep = exclusive.LocalRank
	}
	if p.Rank > 0 {
		if err := s.Set(ctx, strconv.Itoa(p.Rank), Encode(self)); err != nil {
			return 0, err
		}
		all, err := Decode[[]int](s.Get(ctx, resultKey))
		if err != nil {
			return 0, err
		}
		return all[p.Rank], nil
	}
	residents := []resident{self}
	for rank := 1; rank < p.Size; rank++ {
		r, err := Decode[resident](s.Get(ctx, strconv.Itoa(rank)))
		if err != nil {
			return 0, err
		}
		residents = append(residents, r)
	}
	all := numberByHost(residents)
	return all[0], s.Set(ctx, resultKey, Encode(all))
}

// numberByHost lets the ranks keep their numbers, and gives the others the lowest free ones on their hosts.
// Of two that would keep the same, as when an evicted member comes back, the lower rank does.
func numberByHost(residents []resident) []int {
	type place struct {
		host   string
		number int
	}
	numbers, taken, next := make([]int, len(residents)), map[place]bool{}, map[string]int{}
	var unnumbered []int
	for rank, r := range residents {
		if r.Keep == nil || taken[place{r.Host, *r.Keep}] {
			unnumbered = append(unnumbered, rank)
			continue
		}
		numbers[rank], taken[place{r.Host, *r.Keep}] = *r.Keep, true
	}
	for _, rank := range unnumbered {
		host := residents[rank].Host
		for taken[place{host, next[host]}] {
			next[host]++
		}
		numbers[rank] = next[host]
		next[host]++
	}
	return numbers
}

// launchersLocalRank is for a group with PyTorch's ranks, which take no part in [Plan.LocalRank]. It is -1 if nothing tells.
func (p Plan) launchersLocalRank(env environment) int {
	if p.launcher != nil && p.launcher.localRank != "" {
		if local, err := env.first(p.launcher.localRank).integer(0, p.Size-1); err == nil {
			return local
		}
	}
	if p.spread == oneHost || p.Size == 1 {
		return p.Rank
	}
	return -1
}
