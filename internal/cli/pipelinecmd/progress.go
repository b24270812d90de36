package pipelinecmd

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
	"instep/internal/words"
)

// reporter shows a run's events, as JSON Lines or on a display.
type reporter struct {
	env     *command.Env
	display *render.Display
	ends    bool // the run ends once it has caught up, with an error if a table has failed

	mu     sync.Mutex
	jsonAt map[string]time.Time // when each load's progress was last printed as JSON, by subject
	// untold has each table's last failure in a run that ends, by subject. The run's own error gives the
	// cause, so the log need not give it too.
	untold map[string]progress.Event
}

func newReporter(env *command.Env, ends bool) *reporter {
	return &reporter{env: env, display: env.NewDisplay(), ends: ends, jsonAt: map[string]time.Time{}, untold: map[string]progress.Event{}}
}

// subject names the copy, and the table if the event has one.
func subject(e progress.Event) string {
	if e.Table == "" {
		return e.Copy
	}
	return e.Copy + ": " + e.Table
}

// observe takes an event. One without a message is the progress of a load, and any other ends that load.
func (r *reporter) observe(e progress.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := subject(e)
	if r.env.JSON {
		r.printJSON(key, e)
		return
	}
	if e.Message == "" {
		r.display.Update(key, render.Meter{Label: key, Done: e.Rows, Total: e.Total, Rate: e.Rate, ETA: time.Duration(e.ETA) * time.Second})
		return
	}
	r.display.End(key)
	if r.ends && e.Phase == state.Failed {
		r.untold[key] = e
		e.Message = "failed; the cause follows at the end, and instep status has it now"
	}
	r.log(e)
}

// printJSON prints every message, and a load's progress once a second.
func (r *reporter) printJSON(key string, e progress.Event) {
	switch {
	case e.Message != "":
		delete(r.jsonAt, key)
	case e.Time.Sub(r.jsonAt[key]) < time.Second:
		return
	default:
		r.jsonAt[key] = e.Time
	}
	r.env.Stdout.JSON(e)
}

func (r *reporter) log(e progress.Event) {
	if strings.HasPrefix(e.Message, e.Table+" ") { // the message names the table itself
		e.Table = ""
	}
	r.display.Log(e.Time, subject(e)+": "+e.Message)
}

// close takes the error with which the run has ended, and gives the causes that this lacks.
func (r *reporter) close(outcome error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.display.Close()
	for _, key := range slices.Sorted(maps.Keys(r.untold)) {
		e := r.untold[key]
		cause := words.It(e.Table, e.Message)
		if outcome == nil || !strings.Contains(outcome.Error(), e.Table) || !strings.Contains(outcome.Error(), cause) {
			r.display.Log(time.Now(), key+": had failed: "+cause)
		}
	}
}
