// Package linkcheck tests the links between the hosts of a job, for c10d doctor.
//
// The lowest rank of each host listens where a backend would, and connects to
// every other host. The ranks share all else through the job's store.
package linkcheck

import (
	"context"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// maxProbes is how many hosts one host probes at once.
const maxProbes = 512

// Config describes a rank.
type Config struct {
	// Store has keys for this check alone.
	Store      store.Store
	Rank, Size int
	// LocalAddr is the IP address of this end of the connection to the store, if there is one.
	LocalAddr string
	// Backend decides which variable may name an interface.
	Backend string
	// Notes reach rank 0 with the results of this rank's host.
	Notes map[string]string
}

// A Host is the result for one host.
type Host struct {
	Name    string
	Ranks   []int
	Address string
	Ports   []int
	Notes   map[string]string
	// Problem says why the host cannot take part in a job, whatever its links are like.
	Problem string
	// Failures has the links from this host that fail.
	Failures []Failure
}

// A Failure is a link that fails.
type Failure struct {
	To     int    // an index of the hosts
	Tried  string // an address with its port
	Reason string
}

// Run is for all ranks to call. It returns the hosts on rank 0, in the order of their lowest ranks.
func Run(ctx context.Context, cfg Config) ([]Host, error) {
	ranks, err := allGather(ctx, cfg.Store, "rank", cfg.Rank, cfg.Size, describeRank(cfg.LocalAddr))
	if err != nil {
		return nil, err
	}
	hosts := groupByHost(ranks)
	index := slices.IndexFunc(hosts, func(members []int) bool { return members[0] == cfg.Rank })
	if index < 0 {
		return nil, nil
	}
	own := Host{Ranks: hosts[index], Notes: cfg.Notes}
	own.Name, _ = os.Hostname() // it only adorns the report
	if len(hosts) == 1 {
		return []Host{own}, nil
	}

	var server *server
	if own.Address, err = chooseAddress(cfg, ranks); err == nil {
		server, err = serve(ctx, own.Address)
	}
	var offer target
	if err == nil {
		defer server.close()
		offer, own.Ports, err = server.target, server.target.Ports, rendezvous.CheckPortCount(len(own.Ranks))
	}
	if err != nil {
		own.Problem = err.Error()
	}
	targets, err := allGather(ctx, cfg.Store, "target", index, len(hosts), offer)
	if err != nil {
		return nil, err
	}
	own.Failures = probeAll(ctx, targets, index, own.Address)

	results, err := gather(ctx, cfg.Store, "result", index, len(hosts), own)
	if err == nil { // the others may still be probing this host
		_, err = broadcast(ctx, cfg.Store, "done", index, true)
	}
	return results, err
}

func groupByHost(ranks []rank) (hosts [][]int) {
	indices := map[string]int{}
	for number, r := range ranks {
		if _, known := indices[r.Host]; !known {
			indices[r.Host], hosts = len(hosts), append(hosts, nil)
		}
		hosts[indices[r.Host]] = append(hosts[indices[r.Host]], number)
	}
	return hosts
}

// probeAll stops at a host's first port that fails, so that a silent one takes only one timeout.
func probeAll(ctx context.Context, targets []target, own int, from string) []Failure {
	failures := make([]Failure, len(targets))
	var probes errgroup.Group
	probes.SetLimit(maxProbes)
	for i := 1; i < len(targets); i++ {
		to := (own + i) % len(targets) // so that the hosts do not all begin with the same one
		probes.Go(func() error {
			for _, port := range targets[to].Ports {
				if tried, err := targets[to].probe(ctx, from, port); err != nil {
					failures[to] = Failure{To: to, Tried: tried, Reason: err.Error()}
					break
				}
			}
			return nil
		})
	}
	_ = probes.Wait() // none returns an error
	return slices.DeleteFunc(failures, func(f Failure) bool { return f.Reason == "" })
}

// gather returns the values of all n participants on the first, and nil on the others.
func gather[T any](ctx context.Context, s store.Store, name string, own, n int, value T) ([]T, error) {
	if own != 0 {
		return nil, s.Set(ctx, fmt.Sprint(name, "/", own), rendezvous.Encode(value))
	}
	all := []T{value}
	for i := 1; i < n; i++ {
		theirs, err := rendezvous.Decode[T](s.Get(ctx, fmt.Sprint(name, "/", i)))
		if err != nil {
			return nil, err
		}
		all = append(all, theirs)
	}
	return all, nil
}

// broadcast returns the value of the first participant.
func broadcast[T any](ctx context.Context, s store.Store, name string, own int, value T) (T, error) {
	if own != 0 {
		return rendezvous.Decode[T](s.Get(ctx, name))
	}
	return value, s.Set(ctx, name, rendezvous.Encode(value))
}

func allGather[T any](ctx context.Context, s store.Store, name string, own, n int, value T) ([]T, error) {
	all, err := gather(ctx, s, name, own, n, value)
	if err != nil {
		return nil, err
	}
	return broadcast(ctx, s, name, own, all)
}
