package cli

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"instep/internal/migrate"
	"instep/internal/replicate"
)

// runReporter shows a run's events: as JSON Lines, or as log lines with a bar for each load on a terminal.
type runReporter struct {
	app      *app
	mu       sync.Mutex
	loads    map[string]*loadDisplay // by subject
	progress *mpb.Progress           // nil unless bars are drawn
}

type loadDisplay struct {
	shownAt time.Time
	bar     *mpb.Bar
	caption atomic.Pointer[string]
}

func (a *app) newRunReporter() *runReporter {
	r := &runReporter{app: a, loads: map[string]*loadDisplay{}}
	if !a.json && !a.verbose && isTerminal(a.stderr) {
		r.progress = mpb.New(mpb.WithOutput(unfiltered(a.stderr)), mpb.WithWidth(24))
	}
	return r
}

func (r *runReporter) observe(e replicate.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	subject := e.Copy
	if e.Table != "" {
		subject += ": " + e.Table
	}
	text := e.Message
	if text != "" {
		r.endLoad(subject)
	} else if text = pace(migrate.Progress{Rows: e.Rows, Total: e.Total, Rate: e.Rate, ETA: e.ETA}); !r.advance(subject, e, text) {
		return
	}
	out := r.app.stderr
	if r.progress != nil {
		out = out.through(r.progress)
	}
	if r.app.json {
		printJSON(r.app.stdout, e)
	} else {
		fmt.Fprintf(out, "%s %s: %s\n", e.Time.Format(time.TimeOnly), subject, text)
	}
}

// advance notes a load's progress, and reports whether it is time for a line about it.
func (r *runReporter) advance(subject string, e replicate.Event, text string) bool {
	load, interval := r.loads[subject], 10*time.Second
	if r.app.json {
		interval = time.Second
	}
	if load == nil {
		load = &loadDisplay{}
		r.loads[subject] = load
		if !r.app.json {
			load.shownAt = e.Time
		}
	}
	if r.progress != nil {
		load.caption.Store(&text)
		if load.bar == nil {
			load.bar = r.progress.AddBar(0, mpb.PrependDecorators(decor.Name(printable(subject))),
				mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return " " + *load.caption.Load() })))
		}
		load.bar.SetTotal(e.Total, false)
		load.bar.SetCurrent(e.Rows)
		return false
	}
	due := e.Time.Sub(load.shownAt) >= interval
	if due {
		load.shownAt = e.Time
	}
	return due
}

func (r *runReporter) endLoad(subject string) {
	if load := r.loads[subject]; load != nil && load.bar != nil {
		load.bar.Abort(true)
	}
	delete(r.loads, subject)
}

func (r *runReporter) close() {
	for subject := range r.loads {
		r.endLoad(subject)
	}
	if r.progress != nil {
		r.progress.Wait()
	}
}
