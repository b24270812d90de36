package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

// leastRoom is the narrowest column that is worth wrapping text into.
const leastRoom = 16

// Wrap breaks each line of a text between words, so that it fits in so many columns. A word that is longer stays whole.
func Wrap(text string, width int) []string {
	var lines []string
	for _, whole := range strings.Split(text, "\n") {
		line := ""
		for i, word := range strings.Split(whole, " ") {
			switch {
			case i == 0:
				line = word
			case strings.TrimSpace(line) != "" && runewidth.StringWidth(line+" "+word) > width:
				lines = append(lines, strings.TrimRight(line, " "))
				line = word
			default:
				line += " " + word
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// Item prints a prefix and a text. On a terminal the text is wrapped, and stays to the right of the prefix.
// It is not for SQL or a command that the user is to copy.
func (o *Output) Item(prefix, text string) { fmt.Fprint(o, o.item(prefix, text)) }

// item returns what Item prints, filtered.
func (o *Output) item(prefix, text string) string {
	prefix = o.filter(prefix)
	text = o.filter(text)
	indent := runewidth.StringWidth(prefix)
	room := o.Width() - indent
	if room >= leastRoom {
		text = strings.Join(Wrap(text, room), "\n"+strings.Repeat(" ", indent))
	}
	return prefix + text + "\n"
}

// Error prints the error that ends a command. Its first line is the cause. The others are the way out,
// which is not wrapped, since it often has a command to copy.
func (o *Output) Error(err error) {
	cause, wayOut, found := strings.Cut(o.filter(err.Error()), "\n")
	o.Item("instep: ", cause)
	if found {
		fmt.Fprintln(o, wayOut)
	}
}

// Table prints rows in columns under a heading. On a terminal that is too narrow for that, each row
// becomes a block with a line for each column.
func (o *Output) Table(heading []string, rows [][]string) {
	const gap = "  "
	cells := [][]string{heading}
	for _, row := range rows {
		shown := make([]string, len(row))
		for i, cell := range row {
			shown[i] = cmp.Or(o.filter(cell), "-")
		}
		cells = append(cells, shown)
	}
	widths := make([]int, len(heading))
	for _, row := range cells {
		for i, cell := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(cell))
		}
	}
	var lines []string
	for _, row := range cells {
		line := ""
		for i, cell := range row {
			line += runewidth.FillRight(cell, widths[i]) + gap
		}
		lines = append(lines, strings.TrimRight(line, " "))
	}
	width := o.Width()
	tooWide := func(line string) bool { return runewidth.StringWidth(line) > width }
	if width > 0 && len(rows) > 0 && slices.ContainsFunc(lines, tooWide) {
		o.blocks(heading, cells[1:])
		return
	}
	fmt.Fprintln(o, strings.Join(lines, "\n"))
}

func (o *Output) blocks(heading []string, rows [][]string) {
	widest := 0
	for _, name := range heading {
		widest = max(widest, len(name))
	}
	for n, row := range rows {
		if n > 0 {
			fmt.Fprintln(o)
		}
		for i, cell := range row {
			o.Item(fmt.Sprintf("%-*s  ", widest, heading[i]), cell)
		}
	}
}
