package backupcmd

import (
	"sync"
	"time"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/transfer"
)

// reporter shows the progress and the warnings of a command that moves files.
type reporter struct {
	display *render.Display
	verb    string
	began   time.Time

	mu       sync.Mutex
	done     int64    // the most that any thread has reported
	warnings []string // complete after close
}

func newReporter(env *command.Env, verb string) *reporter {
	return &reporter{display: env.NewDisplay(), verb: verb, began: time.Now(), warnings: []string{}}
}

func (r *reporter) options(threads int) transfer.Options {
	return transfer.Options{Threads: threads, Progress: r.advance, Warn: r.warn}
}

func (r *reporter) warn(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warnings = append(r.warnings, message)
	r.display.Print("warning: " + message)
}

func (r *reporter) advance(done, total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.done = max(r.done, done)
	meter := render.Meter{Label: r.verb, Bytes: true, Done: r.done, Total: total}
	meter.Rate = int64(float64(r.done) / max(time.Since(r.began), time.Millisecond).Seconds())
	if meter.Rate > 0 {
		meter.ETA = time.Duration((total-r.done)/meter.Rate) * time.Second
	}
	r.display.Update(r.verb, meter)
}

// close takes the bar away, and returns how long the command took.
func (r *reporter) close() time.Duration {
	r.display.Close()
	return time.Since(r.began)
}
