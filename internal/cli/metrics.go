package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"instep/internal/lake"
)

// serveMetrics serves /metrics and /healthz until stop is called.
func serveMetrics(ctx context.Context, address string, p *pipeline) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Namespace: "instep", Name: "lake_migrations_total", Help: "The steps by which a lake's stored metadata was brought up to date.",
	}, func() float64 { return float64(lake.Migrations.Load()) }))
	for _, c := range p.copies {
		registry.MustRegister(c.metrics()...)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", p.health)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends by being closed
	return func() { _ = server.Close() }, nil
}

func (c *pipelineCopy) metrics() []prometheus.Collector {
	stats := &c.Stats
	options := func(name, help string) prometheus.Opts {
		return prometheus.Opts{Namespace: "instep", Name: name, Help: help, ConstLabels: prometheus.Labels{"copy": c.Name}}
	}
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts(options(name, help)), value)
	}
	counter := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts(options(name, help)), value)
	}
	of := func(n *atomic.Int64) func() float64 { return func() float64 { return float64(n.Load()) } }
	started := time.Now().UnixMicro()
	return []prometheus.Collector{
		gauge("up", "1 while the copy is connected at both ends.", func() float64 { return map[bool]float64{true: 1}[stats.Connected.Load()] }),
		gauge("lag_seconds", "The age of the last moment of which the copy has stored everything.", func() float64 {
			return max(0, time.Since(time.UnixMicro(cmp.Or(stats.Complete.Load(), started))).Seconds())
		}),
		gauge("tables", "The tables that the copy follows.", of(&stats.Tables)),
		gauge("stale_tables", "The tables that are waiting, loading or failed.", of(&stats.Stale)),
		gauge("failed_tables", "The tables that have failed.", of(&stats.Failed)),
		counter("changes_total", "The changes to rows that were read from the stream.", of(&stats.Changes)),
		counter("loaded_rows_total", "The rows that loads have written.", of(&stats.Loaded)),
		counter("reloads_total", "The times that a table was sent back to be loaded.", of(&stats.Reloads)),
		counter("reconnects_total", "The times that the copy started again from its checkpoint.", of(&stats.Restarts)),
	}
}

func (p *pipeline) health(w http.ResponseWriter, _ *http.Request) {
	var problems []string
	for _, c := range p.copies {
		if !c.Stats.Connected.Load() {
			problems = append(problems, c.Name+" is not connected")
		} else if failed := c.Stats.Failed.Load(); failed > 0 {
			problems = append(problems, c.Name+" has "+count(int(failed), "failed table"))
		}
	}
	if problems != nil {
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
