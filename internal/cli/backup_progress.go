package cli

import (
	"fmt"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"instep/internal/clickhouse/backup"
)

// byteMeter shows a backup command's warnings and progress: as a bar on a terminal, or else as log lines.
type byteMeter struct {
	backup.Options
	verb     string
	terminal bool
	began    time.Time

	mu       sync.Mutex
	out      *output
	warnings []string
	shownAt  time.Time
	progress *mpb.Progress
	bar      *mpb.Bar
}

func (a *app) newByteMeter(verb string, threads int) (*byteMeter, error) {
	if threads < 1 || threads > maxThreads {
		return nil, usageError{fmt.Errorf("--threads must be from 1 to %d", maxThreads)}
	}
	m := &byteMeter{verb: verb, terminal: isTerminal(a.stderr) && !a.verbose, began: time.Now(), out: a.stderr, warnings: []string{}, shownAt: time.Now()}
	m.Options = backup.Options{Threads: threads, Progress: m.show, Warn: m.warn}
	return m, nil
}

func (m *byteMeter) warn(message string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.warnings = append(m.warnings, message)
	fmt.Fprintln(m.out, "warning: "+message)
}

func (m *byteMeter) show(done, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.terminal {
		if time.Since(m.shownAt) > 10*time.Second {
			m.shownAt = time.Now()
			fmt.Fprintf(m.out, "%s %s: %s of %s\n", m.shownAt.Format(time.TimeOnly), m.verb, byteCount(done), byteCount(total))
		}
		return
	}
	if m.bar == nil {
		m.progress = mpb.New(mpb.WithOutput(unfiltered(m.out)), mpb.WithWidth(24))
		m.out = m.out.through(m.progress)
		m.bar = m.progress.AddBar(0, mpb.PrependDecorators(decor.Name(m.verb)), mpb.AppendDecorators(decor.Any(m.caption)))
	}
	m.bar.SetTotal(total, false)
	m.bar.SetCurrent(max(done, m.bar.Current()))
}

func (m *byteMeter) caption(s decor.Statistics) string {
	rate := max(1, int64(float64(s.Current)/time.Since(m.began).Seconds()))
	return fmt.Sprintf(" %s of %s, %s/s, ETA %s", byteCount(s.Current), byteCount(s.Total), byteCount(rate), time.Duration((s.Total-s.Current)/rate)*time.Second)
}

// finish takes the bar away, and returns how long the command took.
func (m *byteMeter) finish() time.Duration {
	if m.bar != nil {
		m.bar.Abort(true)
		m.progress.Wait()
	}
	return time.Since(m.began).Round(10 * time.Millisecond)
}

func byteCount(bytes int64) string {
	size, units := float64(bytes), []string{"kB", "MB", "GB", "TB"}
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	for size /= 1000; size >= 1000 && len(units) > 1; size /= 1000 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
