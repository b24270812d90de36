package render

import (
	"fmt"
	"strings"
	"time"

	"instep/internal/words"

	"github.com/mattn/go-runewidth"
)

// Meter is how far one piece of work has come.
type Meter struct {
	// Label names the work. Where room is short its end is kept, so that should be the table.
	Label string
	// Bytes says that it counts bytes, and not rows.
	Bytes bool
	// Total is 0 if it is not known, and Rate is by the second.
	Done, Total, Rate int64
	ETA               time.Duration
	// Waiting says why the work is paused, if it is.
	Waiting string
}

// String gives the meter as a line of a log.
func (m Meter) String() string {
	text := m.Label
	if m.Total > 0 {
		text += ": " + m.figures()
	}
	return text + m.pause()
}

// figures gives "200 of 1,000 rows, 50/s, ETA 16s".
func (m Meter) figures() string {
	text := words.Number(m.Done) + " of " + words.Count(m.Total, "row")
	rate := words.Number(m.Rate)
	if m.Bytes {
		text = Size(m.Done) + " of " + Size(m.Total)
		rate = Size(m.Rate)
	}
	if m.moving() {
		text += ", " + rate + "/s"
	}
	return text + m.eta()
}

func (m Meter) moving() bool { return m.Rate > 0 && m.Waiting == "" }

func (m Meter) eta() string {
	if !m.moving() || m.Done >= m.Total {
		return ""
	}
	return ", ETA " + Duration(m.ETA)
}

func (m Meter) pause() string {
	if m.Waiting == "" {
		return ""
	}
	return "; waiting: " + m.Waiting
}

// share returns the part of so many cells that is done.
func (m Meter) share(cells int) int {
	if m.Total <= 0 {
		return 0
	}
	return int(float64(cells) * min(1, max(0, float64(m.Done)/float64(m.Total))))
}

// The widths of a bar, with its brackets.
const (
	shortestBar = 10
	longestBar  = 24
)

// line draws the meter in at most so many columns. As room runs out it gives up the exact figures,
// then the bar, and then the start of the label.
func (m Meter) line(width int) string {
	brief := fmt.Sprintf("%d%%", m.share(100)) + m.eta() + m.pause()
	for _, caption := range []string{m.figures() + m.pause(), brief} {
		room := width - runewidth.StringWidth(m.Label+caption) - 2
		if room >= shortestBar {
			return m.Label + " " + m.bar(min(room, longestBar)) + " " + caption
		}
	}
	label := m.Label
	room := max(width/3, width-runewidth.StringWidth(brief)-1)
	if excess := runewidth.StringWidth(label) - room; excess > 0 {
		label = runewidth.TruncateLeft(label, excess+1, "…")
	}
	return runewidth.Truncate(label+" "+brief, width, "…")
}

func (m Meter) bar(width int) string {
	cells := width - len("[]")
	done := m.share(cells)
	return "[" + strings.Repeat("=", done) + strings.Repeat("-", cells-done) + "]"
}
