package metrics

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"instep/internal/migrate"
)

// OfApply returns the metrics of an apply. progress gives its latest state, to any goroutine.
func OfApply(progress func() migrate.Progress) []prometheus.Collector {
	gauge := func(name, help string, value func(migrate.Progress) int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "instep", Subsystem: "apply", Name: name, Help: help},
			func() float64 { return float64(value(progress())) })
	}
	return []prometheus.Collector{
		phaseMetric{progress, prometheus.NewDesc("instep_apply_phase", "1 for the present phase and table.", []string{"phase", "table"}, nil)},
		gauge("statement", "The statement in hand, counted from 1.", func(p migrate.Progress) int64 { return int64(p.Statement) }),
		gauge("rows", "The rows that the phase has handled.", func(p migrate.Progress) int64 { return p.Rows }),
		gauge("estimated_rows", "About how many rows the phase has in all.", func(p migrate.Progress) int64 { return p.Total }),
		gauge("rows_per_second", "The phase's mean rate.", func(p migrate.Progress) int64 { return p.Rate }),
		gauge("eta_seconds", "The time that the phase still needs at that rate.", func(p migrate.Progress) int64 { return p.ETA }),
		gauge("throttled", "1 while the work waits for a resume, a replica or less load.", throttled),
	}
}

func throttled(p migrate.Progress) int64 { return oneIf(p.Throttled != "") }

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

type phaseMetric struct {
	progress func() migrate.Progress
	desc     *prometheus.Desc
}

func (m phaseMetric) Describe(out chan<- *prometheus.Desc) { out <- m.desc }

func (m phaseMetric) Collect(out chan<- prometheus.Metric) {
	p := m.progress()
	out <- prometheus.MustNewConstMetric(m.desc, prometheus.GaugeValue, 1, string(cmp.Or(p.Phase, migrate.Preparing)), p.Table)
}
