package cli

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"instep/internal/lake"
)

func (p *pipeline) metrics() []prometheus.Collector {
	all := []prometheus.Collector{prometheus.NewCounterFunc(prometheus.CounterOpts{
		Namespace: "instep", Name: "lake_migrations_total", Help: "The steps by which a lake's stored metadata was brought up to date.",
	}, func() float64 { return float64(lake.Migrations.Load()) })}
	for _, c := range p.copies {
		all = append(all, c.metrics()...)
	}
	return all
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

func (p *pipeline) problems() (problems []string) {
	for _, c := range p.copies {
		if !c.Stats.Connected.Load() {
			problems = append(problems, c.Name+" is not connected")
		} else if failed := c.Stats.Failed.Load(); failed > 0 {
			problems = append(problems, c.Name+" has "+count(int(failed), "failed table"))
		}
	}
	return problems
}
