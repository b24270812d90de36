package metrics

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"instep/internal/engine/driver"
	"instep/internal/replicate"
	"instep/internal/words"
)

// OfRun returns the metrics of each copy, and the sinks' own counters.
func OfRun(copies []*replicate.Copy, counters []driver.Counter) []prometheus.Collector {
	var all []prometheus.Collector
	for _, counter := range counters {
		options := prometheus.CounterOpts{Namespace: "instep", Name: counter.Name, Help: counter.Help}
		all = append(all, prometheus.NewCounterFunc(options, func() float64 { return float64(counter.Value()) }))
	}
	for _, c := range copies {
		all = append(all, ofCopy(c)...)
	}
	return all
}

func ofCopy(c *replicate.Copy) []prometheus.Collector {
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
		gauge("up", "1 while the copy is connected at both ends.", func() float64 { return float64(oneIf(stats.Connected.Load())) }),
		gauge("standby", "1 while another process feeds the copy.", func() float64 { return float64(oneIf(stats.Standby.Load())) }),
		gauge("lag_seconds", "The age of the last moment of which the copy has stored everything.", func() float64 {
			if stats.Standby.Load() { // the process that feeds it reports that
				return 0
			}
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

// Problems says why a run is not healthy, or returns nil.
func Problems(copies []*replicate.Copy) (problems []string) {
	for _, c := range copies {
		if c.Stats.Standby.Load() {
			continue
		}
		if !c.Stats.Connected.Load() {
			problems = append(problems, c.Name+" is not connected")
		} else if failed := c.Stats.Failed.Load(); failed > 0 {
			problems = append(problems, c.Name+" has "+words.Count(failed, "failed table"))
		}
	}
	return problems
}
