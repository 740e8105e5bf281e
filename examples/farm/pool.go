package main

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/goc10d/goc10d/c10d"
)

var abandoned = promauto.NewCounter(prometheus.CounterOpts{
	Name: "farm_abandoned_tasks_total",
	Help: "Tasks whose request ended before the worker had answered.",
})

// A pool lends each worker to one request at a time. A worker is idle again only once its answer
// has been received, so answers cannot pile up or reach another request.
type pool struct {
	g    *c10d.Group
	idle chan int // of ranks
}

func newPool(g *c10d.Group) *pool {
	p := &pool{g: g, idle: make(chan int, g.Size()-1)}
	for worker := 1; worker < g.Size(); worker++ {
		p.idle <- worker
	}
	return p
}

// factor has a worker factor n. If ctx ends first it returns early, and the group stays usable.
func (p *pool) factor(ctx context.Context, n int64) ([]int64, error) {
	var worker int
	select {
	case worker = <-p.idle:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// To cancel a send that the worker has seen would break the group. This one is brief, since the worker is waiting for it.
	if err := c10d.SendValue(context.WithoutCancel(ctx), p.g, task{Number: n}, worker, tag); err != nil {
		p.idle <- worker
		return nil, err
	}
	factors, _, err := c10d.RecvValue[[]int64](ctx, p.g, worker, tag)
	if err != nil {
		abandoned.Inc()
		go p.discard(context.WithoutCancel(ctx), worker)
		return nil, err
	}
	p.idle <- worker
	return factors, nil
}

// discard takes the answer to a receive that was withdrawn. It fails only on a broken group, which the health check reports.
func (p *pool) discard(ctx context.Context, worker int) {
	_, _, _ = c10d.RecvValue[[]int64](ctx, p.g, worker, tag)
	p.idle <- worker
}

// stop ends each worker once it is idle, so that no message is left for Close to report.
func (p *pool) stop(ctx context.Context) error {
	for range cap(p.idle) {
		if err := c10d.SendValue(ctx, p.g, task{Stop: true}, <-p.idle, tag); err != nil {
			return err
		}
	}
	return nil
}
