package migrate

import (
	"context"
	"errors"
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
	// Directives are read from Text before an engine loads it.
	Directives Directives
	// Blocks are the lines that another tool sends to the server at once. They are read from Text too.
	Blocks []Lines
	// InTransaction says that its tool runs it in a transaction. On MySQL that holds a file of DML together.
	InTransaction bool
	// OfTool says that its folder's layout is a tool's, and so not node-pg-migrate's.
	OfTool bool
}

// Lines is a part of a text, by the numbers of its first and last line.
type Lines struct{ First, Last int }

const byteOrderMark = "\ufeff"

// direction is how another tool marks the two parts of a migration's file. Markers are in lower case, without spaces.
type direction struct {
	tool string
	up   string // "" if the file simply begins with its up part
	down string
}

// inProse has markers that people also write as plain comments, in the files of any tool.
var inProse = direction{"node-pg-migrate", "--upmigration", "--downmigration"}

var directions = []direction{
	{"goose", "--+gooseup", "--+goosedown"},
	{"dbmate", dbmateUp, "--migrate:down"},
	{"sql-migrate", "--+migrateup", "--+migratedown"},
	inProse,
	{"Play", "--!ups", "--!downs"},
	{"Play", "#---!ups", "#---!downs"},
	{"MyBatis", "", "--//@undo"},
	{"tern", "", "----createabove/dropbelow"},
}

// MarkedFor names the tool whose up marker a text has first, or is "". One in prose does not count.
func MarkedFor(text string) string {
	for line := range strings.Lines(text) {
		for _, d := range directions {
			if d != inProse && hasMarker(line, d.up) {
				return d.tool
			}
		}
	}
	return ""
}

// hasMarker reports whether a line begins with a marker, whatever its spaces and its case.
func hasMarker(line, marker string) bool {
	rest, found := cutMarker(line, marker)
	return found && (rest == "" || !unicode.IsLetter(rune(rest[0])))
}

// cutMarker returns what follows a marker at the start of a line.
func cutMarker(line, marker string) (rest string, found bool) {
	for _, want := range []byte(marker) {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		if line == "" || unicode.ToLower(rune(line[0])) != rune(want) {
			return "", false
		}
		line = line[1:]
	}
	return line, marker != ""
}

// Lexer tells the lines of a script from those of a literal or a routine within it.
type Lexer interface {
	// EndsInside reports whether SQL ends inside a quote, a block comment or a routine's body.
	EndsInside(ctx context.Context, sql string) (bool, error)
}

// UpParts returns the sources without their down parts, and without the byte order marks that
// joining files leaves. It moves their directives out of the text. Every line keeps its number.
// The notes say what has been left out.
func UpParts(ctx context.Context, db Lexer, sources []Source) (_ []Source, notes []string, err error) {
	sources = slices.Clone(sources)
	for i, source := range sources {
		r := &partReader{db: db, name: source.Name, directives: source.Directives, blocks: source.Blocks, ofTool: source.OfTool}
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
		if r.blockStart > 0 {
			return nil, nil, fmt.Errorf("%s:%d: this StatementBegin has no StatementEnd outside quotes and routines\n"+
				"  add one, or close what is open before it", source.Name, r.blockStart)
		}
		if r.forInstep && !r.keptCode && len(sources) > 1 {
			return nil, nil, fmt.Errorf("%s: a comment for instep holds only for its own file or -e, and this one has no statement\n"+
				"  put it on the line before the statements, or pass the flag of the same name", source.Name)
		}
		if r.firstDown > 0 {
			notes = append(notes, fmt.Sprintf("%s:%d: the down part is left out", source.Name, r.firstDown))
		}
		sources[i].Text = r.kept.String()
		sources[i].Directives = r.directives
		sources[i].Blocks = r.blocks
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

	directives Directives
	forInstep  bool // it has had a comment for instep

	blocks      []Lines
	blockStart  int  // the line of a StatementBegin that is open, or 0
	sections    int  // how many of dbmate's up parts have begun
	substitutes bool // goose would fill in environment variables
	dropped     int  // how many lines have been taken out of a literal, and are yet to be made up for

	down, sawUp bool
	ofTool      bool      // markers in prose are comments, since the source is another tool's
	keptCode    bool      // an up part has had more than comments
	skippedCode bool      // a down part has had more than comments
	firstDown   int       // a line's number, or 0
	marked      direction // by that line
}

func (r *partReader) read(ctx context.Context, line string) error {
	bare := strings.TrimPrefix(line, byteOrderMark)
	before, directive, found := cutDirective(bare)
	if found && !r.down && !isComment(before) {
		taken, err := r.readDirective(ctx, before, directive)
		if err != nil {
			return fmt.Errorf("%s:%d: %w", r.name, r.number, err)
		}
		if taken {
			return nil
		}
	}
	taken, err := r.readAnnotation(ctx, bare)
	if err != nil {
		return fmt.Errorf("%s:%d: %w", r.name, r.number, err)
	}
	if taken {
		return nil
	}
	up := slices.ContainsFunc(directions, func(d direction) bool { return hasMarker(bare, d.up) })
	down := slices.IndexFunc(directions, func(d direction) bool { return hasMarker(bare, d.down) })
	if !up && down < 0 && bare == line {
		r.add(line)
		return nil
	}
	inside, err := r.endsInside(ctx)
	prose := hasMarker(bare, inProse.up) || hasMarker(bare, inProse.down)
	switch {
	case err != nil:
		return fmt.Errorf("%s:%d: %w", r.name, r.number, err)
	case inside:
		r.add(line)
		return nil
	case prose && r.ofTool:
		bare = lineFeedOf(bare) // the text may be read again, without its other markers
	case up:
		r.ofTool = r.ofTool || !prose
		r.down = false
		r.sawUp = true
		bare = r.beginUpPart(bare)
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

// readDirective is given a line as cutDirective splits it. It takes the line, unless the marker is in a literal or a routine.
func (r *partReader) readDirective(ctx context.Context, before, directive string) (taken bool, err error) {
	inside, err := r.db.EndsInside(ctx, r.since.String()+before)
	if err != nil || inside {
		return false, err
	}
	if strings.TrimSpace(before) != "" {
		return false, errors.New("a comment for instep holds for its whole file, and must have a line of its own\n  move it to the top of the file")
	}
	r.add(lineFeedOf(directive)) // to MySQL, "--instep" is no comment
	r.forInstep = true
	return true, r.directives.add(directive)
}

func (r *partReader) endsInside(ctx context.Context) (bool, error) {
	if r.since.Len() == 0 {
		return false, nil
	}
	return r.db.EndsInside(ctx, r.since.String())
}

func (r *partReader) add(line string) {
	r.since.WriteString(line)
	code := strings.TrimSpace(line) != "" && !isComment(line)
	if r.down {
		r.skippedCode = r.skippedCode || code
		line = lineFeedOf(line)
	} else {
		r.keptCode = r.keptCode || code
	}
	r.kept.WriteString(line)
}

func isComment(line string) bool {
	text := strings.TrimSpace(line)
	return strings.HasPrefix(text, "--") || strings.HasPrefix(text, "#")
}

// lineFeedOf is what stays of a line that is left out.
func lineFeedOf(line string) string { return line[len(strings.TrimSuffix(line, "\n")):] }
