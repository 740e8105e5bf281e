// Farm is an HTTP service that factors numbers. Rank 0 serves the requests, and hands each to one
// of the other ranks, the workers, under the request's context. It is a module of its own, because
// its metrics need the Prometheus client.
//
//	go -C examples/farm run . -n 4
//	curl localhost:8080/factors/600851475143
//	curl localhost:8080/healthz
//	curl localhost:8080/metrics
package main

import (
	"context"
	"errors"
	"flag"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
)

func main() {
	ranks := flag.Int("n", 3, "ranks to start: one server, and the rest workers")
	address := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	timeout := flag.Duration("timeout", 5*time.Second, "time that a request may take")
	flag.Parse()

	launch.Main(*ranks, func(ctx context.Context, g *c10d.Group) error {
		switch {
		case g.Size() < 2:
			return errors.New("the farm needs at least 2 ranks: a server and a worker")
		case *timeout <= 0:
			return errors.New("-timeout must be positive")
		case g.Rank() == serverRank:
			return serve(ctx, g, *address, *timeout)
		default:
			// A signal cancels ctx on every rank, but the server needs its workers for the last requests.
			return work(context.WithoutCancel(ctx), g)
		}
	})
}
