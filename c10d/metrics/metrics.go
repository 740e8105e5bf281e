// Package metrics exports the [c10d.Stats] of groups to Prometheus. It is a module of its own, so
// that other programs do not depend on the Prometheus client.
//
//	prometheus.MustRegister(metrics.NewCollector(g))
//	http.Handle("GET /metrics", promhttp.Handler())
//
// Every metric has the labels group, which is the group's name, and rank, which is this rank's number in the world.
// The counters also have the label kind, such as "AllReduce", and appear with the first call of that kind.
//
//	c10d_calls_total         calls that have succeeded
//	c10d_call_bytes_total    the sizes of their tensors
//	c10d_call_seconds_total  the time spent in calls
//	c10d_wait_seconds_total  the part of that time spent waiting for peers
//	c10d_group_up            1 while the group is usable, and then 0
//	c10d_group_size          the number of ranks in the group
package metrics

import (
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/goc10d/goc10d/c10d"
)

// NewCollector returns a collector of this rank's figures for the groups. A scrape involves no other rank, and works while
// a call hangs and after Close. As after [c10d.Group.Done], a peer's death breaks the groups even if no call is running.
//
// A registry can hold several such collectors. It refuses one with a nil group, or with a name and a rank
// that it has already, so unregister the collector of a group before you register that of its successor.
func NewCollector(groups ...*c10d.Group) prometheus.Collector {
	var all collectors
	for i, g := range groups {
		if g == nil {
			return invalid{fmt.Errorf("metrics: %w: group %d is nil", c10d.ErrInvalid, i)}
		}
		switch earlier := slices.IndexFunc(groups[:i], func(other *c10d.Group) bool {
			return other.Name() == g.Name() && worldRank(other) == worldRank(g)
		}); {
		case earlier < 0:
			all = append(all, newGroupCollector(g))
		case groups[earlier] != g:
			return invalid{fmt.Errorf("metrics: %w: groups %d and %d both have the name %q and the rank %d",
				c10d.ErrInvalid, earlier, i, g.Name(), worldRank(g))}
		}
	}
	return all
}

func worldRank(g *c10d.Group) int { return g.WorldRank(g.Rank()) }

type groupCollector struct {
	g                                     *c10d.Group
	calls, bytes, time, waiting, up, size *prometheus.Desc
}

func newGroupCollector(g *c10d.Group) groupCollector {
	g.Done() // from now on the group watches its peers

	name := g.Name()
	if !utf8.ValidString(name) { // which a label must be
		name = strconv.Quote(name)
	}
	// With constant labels, a registry can tell one group's collector from another's.
	labels := prometheus.Labels{"group": name, "rank": strconv.Itoa(worldRank(g))}
	desc := func(name, help string, variable ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, variable, labels)
	}
	return groupCollector{
		g:       g,
		calls:   desc("c10d_calls_total", "Collectives, sends and receives that have succeeded.", "kind"),
		bytes:   desc("c10d_call_bytes_total", "Size of the tensors of the calls that have succeeded.", "kind"),
		time:    desc("c10d_call_seconds_total", "Time spent in calls, including those that have not ended.", "kind"),
		waiting: desc("c10d_wait_seconds_total", "Time that calls have spent waiting for peers.", "kind"),
		up:      desc("c10d_group_up", "1 while the group is usable, and 0 once it has failed or been closed."),
		size:    desc("c10d_group_size", "Number of ranks in the group."),
	}
}

type collectors []groupCollector

func (all collectors) Describe(descs chan<- *prometheus.Desc) {
	for _, c := range all {
		for _, desc := range []*prometheus.Desc{c.calls, c.bytes, c.time, c.waiting, c.up, c.size} {
			descs <- desc
		}
	}
}

func (all collectors) Collect(metrics chan<- prometheus.Metric) {
	for _, c := range all {
		for kind, stats := range c.g.Stats().ByKind {
			count := func(desc *prometheus.Desc, value float64) {
				metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, kind.String())
			}
			count(c.calls, float64(stats.Calls))
			count(c.bytes, float64(stats.Bytes))
			count(c.time, stats.Time.Seconds())
			count(c.waiting, stats.Waiting.Seconds())
		}
		up := 0.0
		if c.g.Err() == nil {
			up = 1
		}
		metrics <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, up)
		metrics <- prometheus.MustNewConstMetric(c.size, prometheus.GaugeValue, float64(c.g.Size()))
	}
}

// invalid reports an error in the client's own way, which makes Register return it.
type invalid struct{ err error }

func (c invalid) Describe(descs chan<- *prometheus.Desc) { descs <- prometheus.NewInvalidDesc(c.err) }

func (c invalid) Collect(metrics chan<- prometheus.Metric) {
	metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(c.err), c.err)
}
