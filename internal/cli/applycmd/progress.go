package applycmd

import (
	"sync"
	"time"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/migrate"
)

// phaseKey names the display's one piece of work, since an apply is in one phase at a time.
const phaseKey = "phase"

// reporter shows an apply's events, as JSON Lines or on a display.
type reporter struct {
	env     *command.Env
	display *render.Display

	mu      sync.Mutex
	last    migrate.Progress
	shownAt time.Time
}

func newReporter(env *command.Env) *reporter { return &reporter{env: env, display: env.NewDisplay()} }

func (r *reporter) latest() migrate.Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

func (r *reporter) close() { r.display.Keep(phaseKey) }

// observe shows news at once, and otherwise reports now and then.
func (r *reporter) observe(e migrate.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.last
	r.last = e.Progress
	if newPhase(e.Progress, last) {
		r.display.Keep(phaseKey)
	}
	news := e.Message != "" || newPhase(e.Progress, last) || (e.Throttled == "") != (last.Throttled == "")
	switch {
	case r.env.JSON:
		if news || time.Since(r.shownAt) >= time.Second {
			r.env.Stdout.JSON(e)
			r.shownAt = time.Now()
		}
	case e.Message == "" && e.Phase == migrate.Planned:
		// The observer prints the plan.
	case e.Message == "" && e.Total > 0 && (r.display.DrawsBars() || !news):
		r.display.Update(phaseKey, Meter(e.Progress))
	case r.display.DrawsBars():
		r.display.Print(logLine(e, last))
	case news || time.Since(r.shownAt) >= render.LogEvery:
		r.display.Log(e.Time, logLine(e, last))
		r.shownAt = time.Now()
	}
}

func newPhase(now, last migrate.Progress) bool {
	return now.Phase != last.Phase || now.Statement != last.Statement || now.Server != last.Server || now.Rows < last.Rows
}

func logLine(e migrate.Event, last migrate.Progress) string {
	switch {
	case e.Message != "":
		return e.Message
	case e.Throttled == "" && last.Throttled != "":
		return Meter(e.Progress).String() + "; going on"
	}
	return Meter(e.Progress).String()
}

// Meter says what an apply is doing, and how far it has come.
func Meter(p migrate.Progress) render.Meter {
	label := string(p.Phase)
	switch {
	case p.Phase == migrate.Executing, p.Phase == migrate.Batching:
		label += " " + p.SQL
	case p.Phase == migrate.Holding:
		label += " " + p.Table + " until instep cutover"
	case p.Table != "":
		label += " " + p.Table
	}
	if p.Server != "" {
		label += " on " + p.Server
	}
	return render.Meter{Label: label, Done: p.Rows, Total: p.Total, Rate: p.Rate, ETA: time.Duration(p.ETA) * time.Second, Waiting: p.Throttled}
}
