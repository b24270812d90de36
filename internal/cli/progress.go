package cli

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"instep/internal/migrate"
)

// reporter shows an apply's events: as JSON Lines, as bars on a terminal, or else as log lines.
type reporter struct {
	mu       sync.Mutex
	show     func(e migrate.Event, last migrate.Progress)
	close    func()
	interval time.Duration    // between events that only report more rows
	last     migrate.Progress // as shown
	latest   migrate.Progress
	shownAt  time.Time
}

func (a *app) newReporter() *reporter {
	switch {
	case a.json:
		return &reporter{interval: time.Second, close: func() {}, show: func(e migrate.Event, _ migrate.Progress) { printJSON(a.stdout, e) }}
	case isTerminal(a.stderr) && !a.verbose:
		b := &bars{out: a.stderr}
		return &reporter{show: b.show, close: b.finish}
	}
	return &reporter{interval: 10 * time.Second, close: func() {}, show: func(e migrate.Event, last migrate.Progress) {
		if line := logLine(e, last); line != "" {
			fmt.Fprintln(a.stderr, e.Time.Format(time.TimeOnly), line)
		}
	}}
}

func newPhase(now, last migrate.Progress) bool {
	return now.Phase != last.Phase || now.Statement != last.Statement || now.Server != last.Server || now.Rows < last.Rows
}

func (r *reporter) progress() migrate.Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *reporter) Observe(e migrate.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = e.Progress
	routine := e.Message == "" && !newPhase(e.Progress, r.last) && (e.Throttled == "") == (r.last.Throttled == "")
	if routine && time.Since(r.shownAt) < r.interval {
		return
	}
	r.show(e, r.last)
	r.last, r.shownAt = e.Progress, time.Now()
}

func logLine(e migrate.Event, last migrate.Progress) string {
	switch {
	case e.Message != "":
		return e.Message
	case e.Phase == migrate.Planned:
		return ""
	case e.Throttled != "":
		return activity(e.Progress) + "; waiting: " + e.Throttled
	case last.Throttled != "":
		return activity(e.Progress) + "; going on"
	}
	return activity(e.Progress)
}

// bars draws a bar for each phase that counts rows, and prints a line for anything else.
type bars struct {
	out      *output
	progress *mpb.Progress
	bar      *mpb.Bar
	full     bool
	caption  atomic.Pointer[string]
}

func (b *bars) show(e migrate.Event, last migrate.Progress) {
	if newPhase(e.Progress, last) {
		b.finish()
	}
	if e.Message != "" || e.Total == 0 {
		if line := logLine(e, last); line != "" && b.progress != nil {
			fmt.Fprintln(b.out.through(b.progress), line)
		} else if line != "" {
			fmt.Fprintln(b.out, line)
		}
		return
	}
	caption := " " + pace(e.Progress)
	if e.Throttled != "" {
		caption += "; waiting: " + printable(e.Throttled)
	}
	b.caption.Store(&caption)
	if b.bar == nil {
		b.progress = mpb.New(mpb.WithOutput(unfiltered(b.out)), mpb.WithWidth(24))
		b.bar = b.progress.AddBar(0,
			mpb.PrependDecorators(decor.Name(fmt.Sprintf("%-9s %s", e.Phase, printable(e.Table)))),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return *b.caption.Load() })))
	}
	b.bar.SetTotal(e.Total, false)
	b.bar.SetCurrent(e.Rows)
	b.full = e.Rows == e.Total
}

// finish leaves the current bar on the screen as it stands.
func (b *bars) finish() {
	if b.bar != nil {
		if b.full {
			b.bar.SetTotal(-1, true)
		} else {
			b.bar.Abort(false)
		}
		b.progress.Wait()
		b.bar, b.progress = nil, nil
	}
}
