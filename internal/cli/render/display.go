package render

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// LogEvery is the time between two lines of a log that only report more of the same work.
	LogEvery = 10 * time.Second
	// redrawAfter gathers the updates of a moment into one frame.
	redrawAfter = 100 * time.Millisecond
)

// Display shows progress and the messages that come meanwhile. With bars, each piece of work has one,
// below the messages. Without, it has a line every LogEvery. A Display is safe for concurrent use.
//
// Bars are erased by moving the cursor up, which is right only if each takes one line and all are on the
// screen. So they are fitted to the terminal's size at every frame.
type Display struct {
	out       *Output
	drawsBars bool

	mu        sync.Mutex
	tasks     []*task // in the order in which they began
	drawn     int     // the lines of bars that are on the screen
	redrawDue bool
}

// task is a piece of work that has begun.
type task struct {
	key      string
	meter    Meter
	loggedAt time.Time
}

// NewDisplay returns a display that draws bars if they are wanted and the output is a terminal of a known width.
// While it has a bar, nothing else may write to that terminal.
func NewDisplay(out *Output, wantBars bool) *Display {
	return &Display{out: out, drawsBars: wantBars && out.Width() > 0}
}

// DrawsBars reports whether Update shows every change.
func (d *Display) DrawsBars() bool { return d.drawsBars }

// Print shows a message.
func (d *Display) Print(message string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.write(d.out.item("", message))
}

// Log shows a message after the time of day.
func (d *Display) Log(at time.Time, message string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.write(d.out.item(stamp(at), message))
}

func stamp(at time.Time) string { return at.Format(time.TimeOnly) + " " }

// Update reports on the piece of work that has a key, and begins it if it is new.
func (d *Display) Update(key string, m Meter) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	i := d.index(key)
	if i < 0 {
		i = len(d.tasks)
		d.tasks = append(d.tasks, &task{key: key, loggedAt: now})
	}
	t := d.tasks[i]
	t.meter = m
	switch {
	case d.drawsBars && !d.redrawDue:
		d.redrawDue = true
		time.AfterFunc(redrawAfter, d.redraw)
	case !d.drawsBars && now.Sub(t.loggedAt) >= LogEvery:
		t.loggedAt = now
		d.write(d.out.item(stamp(now), m.String()))
	}
}

func (d *Display) index(key string) int {
	return slices.IndexFunc(d.tasks, func(t *task) bool { return t.key == key })
}

func (d *Display) redraw() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.redrawDue = false
	d.write("")
}

// End ends a piece of work, if it has begun, and takes its bar away.
func (d *Display) End(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := d.index(key); i >= 0 {
		d.tasks = slices.Delete(d.tasks, i, i+1)
		d.write("")
	}
}

// Keep is End, but leaves the bar as it stands among the messages.
func (d *Display) Keep(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := d.index(key)
	if i < 0 {
		return
	}
	last := d.tasks[i].meter
	d.tasks = slices.Delete(d.tasks, i, i+1)
	if d.drawsBars {
		d.write(d.bar(last))
	}
}

// Close ends all work. The display writes nothing more by itself.
func (d *Display) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks = nil
	d.write("")
}

// write erases the bars, prints lines that have been filtered, and draws the bars again below them.
func (d *Display) write(lines string) {
	var frame strings.Builder
	if d.drawn > 0 {
		fmt.Fprintf(&frame, "\r\x1b[%dA\x1b[J", d.drawn) // up so many lines, and clear to the end
	}
	frame.WriteString(lines)
	if d.drawsBars {
		_, height := d.out.size()
		d.drawn = min(len(d.tasks), max(1, height-1))
		for _, t := range d.tasks[:d.drawn] {
			frame.WriteString(d.bar(t.meter))
		}
	}
	if frame.Len() > 0 {
		_, _ = io.WriteString(d.out.to, frame.String()) // there is nowhere left to report a closed output
	}
}

var oneLine = strings.NewReplacer("\r\n", " ", "\n", " ", "\t", " ")

// bar leaves the last column free, since some terminals wrap as soon as that is written.
func (d *Display) bar(m Meter) string {
	m.Label = oneLine.Replace(d.out.filter(m.Label))
	m.Waiting = oneLine.Replace(d.out.filter(m.Waiting))
	return m.line(max(1, d.out.Width()-1)) + "\n"
}
