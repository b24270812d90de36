package migrate

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// directiveMarker begins a comment line that is meant for instep. It is a marker as in direction.
const directiveMarker = "--instep:"

// Directives are the options that a file's comment lines choose for that file alone.
// They are no part of a digest, so a run resumes after one has been added or removed.
type Directives struct {
	AllowBlocking bool
	Batch         bool
	// NoTransaction is another tool's: each statement, or each of the Source's Blocks, commits by itself.
	NoTransaction bool
}

// With returns the options that hold for a file.
func (o Options) With(d Directives) Options {
	o.AllowBlocking = o.AllowBlocking || d.AllowBlocking
	o.Batch = o.Batch || d.Batch
	return o
}

// add reads a line that begins with the marker.
func (d *Directives) add(line string) error {
	const known = "write -- instep: allow-blocking or -- instep: batch, alone on its line; if this is a plain comment, reword it"
	_, rest, _ := strings.Cut(line, ":")
	words := strings.FieldsFunc(rest, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(words) == 0 {
		return errors.New("no word follows instep:\n  " + known)
	}
	for _, word := range words {
		switch strings.ToLower(word) {
		case "allow-blocking":
			d.AllowBlocking = true
		case "batch":
			d.Batch = true
		default:
			return fmt.Errorf("instep does not know the word %q in this comment\n  %s", Abridge(word), known)
		}
	}
	return nil
}

// cutDirective splits a line before its first "--", if the marker begins there.
func cutDirective(line string) (before, directive string, found bool) {
	i := strings.Index(line, "--")
	if i < 0 {
		return "", "", false
	}
	_, found = cutMarker(line[i:], directiveMarker)
	return line[:i], line[i:], found
}
