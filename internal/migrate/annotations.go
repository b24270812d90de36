package migrate

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/mfridman/interpolate"
)

// Other tools' annotations, as markers.
var (
	blockBegins   = []string{"--+goosestatementbegin", "--+migratestatementbegin"}
	blockEnds     = []string{"--+goosestatementend", "--+migratestatementend"}
	noTransaction = []string{"--+goosenotransaction", "----tern:disable-tx"}
)

const (
	dbmateUp        = "--migrate:up"
	substitutionOn  = "--+gooseenvsubon"
	substitutionOff = "--+gooseenvsuboff"
	// breakpoint parts Drizzle's statements, and may follow one on its line.
	breakpoint = "--> statement-breakpoint"
)

func hasAnyMarker(line string, markers []string) bool {
	return slices.ContainsFunc(markers, func(marker string) bool { return hasMarker(line, marker) })
}

// forbidsTransaction reports whether an up marker has dbmate's or sql-migrate's option for that.
func forbidsTransaction(line string) bool {
	words := strings.Fields(strings.ToLower(line))
	return slices.Contains(words, "transaction:false") || slices.Contains(words, "notransaction")
}

// beginUpPart reads the options of an up marker, and returns what stays of its line.
// dbmate sends each up part at once, and commits it before the next.
func (r *partReader) beginUpPart(line string) string {
	r.directives.NoTransaction = r.directives.NoTransaction || forbidsTransaction(line)
	if !hasMarker(line, dbmateUp) {
		return lineFeedOf(line)
	}
	r.sections++
	r.blocks = append(slices.Clip(r.blocks), Lines{r.number, math.MaxInt})
	if r.sections == 1 {
		return lineFeedOf(line)
	}
	r.blocks[len(r.blocks)-2].Last = r.number
	r.directives.NoTransaction = true
	return ";" + lineFeedOf(line)
}

// readAnnotation takes a line that has another tool's annotation, or that one applies to. An annotation leaves at
// most a semicolon, which is no part of a digest.
func (r *partReader) readAnnotation(ctx context.Context, line string) (taken bool, err error) {
	switch {
	case hasMarker(line, substitutionOn), hasMarker(line, substitutionOff):
		return true, r.switchSubstitution(ctx, line)
	case hasAnyMarker(line, noTransaction): // it holds for the whole file, wherever it is
		return r.takeOutsideQuotes(ctx, "", lineFeedOf(line), func() { r.directives.NoTransaction = true })
	case r.down:
		return false, nil
	case hasAnyMarker(line, blockBegins):
		return r.takeOutsideQuotes(ctx, "", lineFeedOf(line), func() { r.blockStart = r.number })
	case hasAnyMarker(line, blockEnds) && r.blockStart > 0:
		return r.takeOutsideQuotes(ctx, "", ";"+lineFeedOf(line), func() {
			r.blocks = append(slices.Clip(r.blocks), Lines{r.blockStart, r.number})
			r.blockStart = 0
		})
	case strings.Contains(line, breakpoint):
		before, _, _ := strings.Cut(line, breakpoint)
		return r.takeOutsideQuotes(ctx, before, strings.ReplaceAll(line, breakpoint, ";"), func() {})
	case r.substitutes && strings.Contains(line, "$"):
		return r.substitute(ctx, line)
	}
	return false, nil
}

// takeOutsideQuotes adds a text in a line's place and carries out its annotation, unless that is in a literal or a routine.
func (r *partReader) takeOutsideQuotes(ctx context.Context, before, instead string, do func()) (taken bool, err error) {
	if text := r.since.String() + before; strings.TrimSpace(text) != "" {
		inside, err := r.db.EndsInside(ctx, text)
		if err != nil || inside {
			return false, err
		}
	}
	r.kept.WriteString(strings.Repeat("\n", r.dropped))
	r.dropped = 0
	r.add(instead)
	r.since.Reset()
	do()
	return true, nil
}

// switchSubstitution follows goose, which heeds the line even within a routine's body, and takes it out of that.
func (r *partReader) switchSubstitution(ctx context.Context, line string) error {
	inside, err := r.endsInside(ctx)
	switch {
	case err != nil:
		return err
	case inside && r.blockStart == 0:
		r.add(line)
		return nil
	case inside:
		r.dropped++
	default:
		r.add(lineFeedOf(line))
	}
	r.substitutes = hasMarker(line, substitutionOn)
	return nil
}

// substitute fills in environment variables with goose's own library.
func (r *partReader) substitute(ctx context.Context, line string) (taken bool, err error) {
	if isComment(line) {
		inside, err := r.endsInside(ctx)
		if err != nil || !inside {
			return false, err
		}
	}
	expanded, err := interpolate.Expand(line, interpolate.LookupFunc(os.LookupEnv))
	if err != nil {
		return false, fmt.Errorf("cannot fill in the environment variables: %w", err)
	}
	r.add(expanded)
	return true, nil
}
