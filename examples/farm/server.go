package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/metrics"
)

// serve answers requests until ctx ends. It then finishes those under way, and stops the workers.
func serve(ctx context.Context, g *c10d.Group, address string, timeout time.Duration) error {
	workers := newPool(g)
	prometheus.MustRegister(metrics.NewCollector(g))
	mux := http.NewServeMux()
	mux.Handle("GET /factors/{n}", handleFactors(workers, timeout))
	mux.Handle("GET /healthz", handleHealth(g))
	mux.Handle("GET /metrics", promhttp.Handler())
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   timeout + 5*time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
	}

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("serving on http://%s with %d worker(s)\n", listener.Addr(), g.Size()-1)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	ctx = context.WithoutCancel(ctx)
	if err := server.Shutdown(ctx); err != nil {
		return err
	}
	return workers.stop(ctx)
}

func handleFactors(workers *pool, timeout time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		n, err := strconv.ParseInt(r.PathValue("n"), 10, 64)
		if err != nil || n < 2 || n > maxNumber {
			http.Error(w, fmt.Sprintf("want a whole number from 2 to %d", maxNumber), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		factors, err := workers.factor(ctx, n)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(factors) // fails only if the client has left
	}
}

// handleHealth reports a worker's death even while no request comes. A broken group stays broken,
// so whoever watches the check should restart the job.
func handleHealth(g *c10d.Group) http.HandlerFunc {
	broken := g.Done()
	return func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-broken:
			http.Error(w, g.Err().Error(), http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	}
}
