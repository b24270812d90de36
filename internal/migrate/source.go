package migrate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Source is a piece of SQL and where it came from.
type Source struct {
	Name string
	// Text is as it was saved, with its own line ends.
	Text string
	// Salt, if there is one, is a part of the digest of each statement from here on.
	Salt string
	// NewSession says that the temporary tables of earlier sources will be gone. Only a plan has that.
	NewSession bool
}

const byteOrderMark = "\ufeff"

// direction is how another tool marks the two parts of a migration's file. Markers are in lower case, without spaces.
type direction struct {
	tool string
	up   string // "" if the file simply begins with its up part
	down string
}

var directions = []direction{
	{"goose", "--+gooseup", "--+goosedown"},
	{"dbmate", "--migrate:up", "--migrate:down"},
	{"sql-migrate", "--+migrateup", "--+migratedown"},
	{"node-pg-migrate", "--upmigration", "--downmigration"},
	{"Play", "--!ups", "--!downs"},
	{"Play", "#---!ups", "#---!downs"},
	{"MyBatis", "", "--//@undo"},
	{"tern", "", "----createabove/dropbelow"},
}

// substitutionMarker has goose fill in environment variables.
const substitutionMarker = "--+gooseenvsubon"

// hasMarker reports whether a line begins with a marker, whatever its spaces and its case.
func hasMarker(line, marker string) bool {
	for _, want := range []byte(marker) {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		if line == "" || unicode.ToLower(rune(line[0])) != rune(want) {
			return false
		}
		line = line[1:]
	}
	return marker != "" && (line == "" || !unicode.IsLetter(rune(line[0])))
}

// Lexer tells the lines of a script from those of a literal or a routine within it.
type Lexer interface {
	// EndsInside reports whether SQL ends inside a quote, a block comment or a routine's body.
	EndsInside(ctx context.Context, sql string) (bool, error)
}

// upParts returns the sources without their down parts, and without the byte order marks that
// joining files leaves. Every line keeps its number. The notes say what has been left out.
func upParts(ctx context.Context, db Lexer, sources []Source) (_ []Source, notes []string, err error) {
	sources = slices.Clone(sources)
	for i, source := range sources {
		r := &partReader{db: db, name: source.Name}
		for line := range strings.Lines(source.Text) {
			r.number++
			// Postgres ends a line at a lone carriage return too.
			for piece := range strings.SplitAfterSeq(line, "\r") {
				if err := r.read(ctx, piece); err != nil {
					return nil, nil, err
				}
			}
		}
		if r.skippedCode && r.marked.up != "" && !r.sawUp {
			return nil, nil, fmt.Errorf("%s:%d: this begins a down part for %s, and no line marks an up part\n"+
				"  mark the up part as %[3]s wants it; if this is a plain comment, reword it", source.Name, r.firstDown, r.marked.tool)
		}
		if r.firstDown > 0 {
			notes = append(notes, fmt.Sprintf("%s:%d: the down part is left out", source.Name, r.firstDown))
		}
		sources[i].Text = r.kept.String()
	}
	return sources, notes, nil
}

// partReader follows one source through its up and down parts.
type partReader struct {
	db   Lexer
	name string
	kept strings.Builder
	// since is the text after the last line that is known to be outside any quote or routine.
	since  strings.Builder
	number int

	down, sawUp bool
	skippedCode bool      // a down part has had more than comments
	firstDown   int       // a line's number, or 0
	marked      direction // by that line
}

func (r *partReader) read(ctx context.Context, line string) error {
	bare := strings.TrimPrefix(line, byteOrderMark)
	up := slices.ContainsFunc(directions, func(d direction) bool { return hasMarker(bare, d.up) })
	down := slices.IndexFunc(directions, func(d direction) bool { return hasMarker(bare, d.down) })
	substitutes := !r.down && hasMarker(bare, substitutionMarker)
	if !up && down < 0 && !substitutes && bare == line {
		r.add(line)
		return nil
	}
	inside, err := r.endsInside(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("%s:%d: %w", r.name, r.number, err)
	case inside:
		r.add(line)
		return nil
	case substitutes:
		return fmt.Errorf("%s:%d: goose would fill in environment variables from here on, and instep does not\n  write the values, and remove this line", r.name, r.number)
	case up:
		r.down = false
		r.sawUp = true
		bare = lineFeedOf(bare)
	case down >= 0:
		if r.firstDown == 0 {
			r.firstDown = r.number
			r.marked = directions[down]
		}
		r.down = true
	}
	r.since.Reset()
	r.add(bare)
	return nil
}

func (r *partReader) endsInside(ctx context.Context) (bool, error) {
	if r.since.Len() == 0 {
		return false, nil
	}
	return r.db.EndsInside(ctx, r.since.String())
}

func (r *partReader) add(line string) {
	r.since.WriteString(line)
	if r.down {
		text := strings.TrimSpace(line)
		r.skippedCode = r.skippedCode || text != "" && !strings.HasPrefix(text, "--") && !strings.HasPrefix(text, "#")
		line = lineFeedOf(line)
	}
	r.kept.WriteString(line)
}

// lineFeedOf is what stays of a line that is left out.
func lineFeedOf(line string) string { return line[len(strings.TrimSuffix(line, "\n")):] }
