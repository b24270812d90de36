// Package parse is the first stage of an apply. It turns files of SQL into a Script, and that into
// the Transactions which the later stages take one at a time.
//
// A file is one transaction, unless it has a BEGIN ... COMMIT of its own, or a statement that cannot be
// in a transaction, or another tool's "no transaction", or --split is given. A COMMIT without a BEGIN cuts it into parts, each of which is read so.
// Only tables.go asks the server anything, and it changes nothing.
package parse

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres/syntax"
)

// Script is the statements of some files. The journal counts its units: a unit is one statement, or the
// inside of a written BEGIN ... COMMIT.
type Script struct {
	units     []unit
	summaries []migrate.Statement // one for each unit
}

type unit struct {
	statements []syntax.Statement
	// begin is the written BEGIN, if there is one.
	begin string
	// joined says that it is in one transaction with the next, unless --split is given.
	joined bool
	// isolated says that it is a transaction by itself, whatever is joined to it. See Isolate.
	isolated bool
	// newSession says that the temporary tables of earlier units are gone.
	newSession bool
}

// read parses the sources, without a server.
func read(sources []migrate.Source) (*Script, error) {
	s := &Script{}
	digest := sha256.New()
	var parser syntax.Parser
	for _, source := range sources {
		fmt.Fprint(digest, source.Salt)
		statements, err := parser.ParseFile(source.Name, source.Text)
		if err != nil {
			return nil, err
		}
		units, err := group(source.Name, statements)
		if err != nil {
			return nil, err
		}
		if source.Directives.NoTransaction {
			separate(units, source.Blocks)
		}
		for i, u := range units {
			u.newSession = source.NewSession && i == 0
			var shown []string
			for _, st := range u.statements {
				fmt.Fprint(digest, st.Normalized, ";")
				shown = append(shown, st.Shown)
			}
			s.units = append(s.units, u)
			s.summaries = append(s.summaries, migrate.Statement{
				Origin:     u.statements[0].Origin,
				SQL:        strings.Join(shown, "; "),
				Digest:     fmt.Sprintf("%x", digest.Sum(nil)),
				EndsSource: i == len(units)-1,
				Directives: source.Directives,
			})
		}
	}
	if len(s.units) == 0 {
		return nil, migrate.ErrEmpty
	}
	return s, nil
}

// group makes the units of one file.
func group(file string, statements []syntax.Statement) ([]unit, error) {
	var units []unit
	var open *unit      // the written transaction that has yet to commit
	committed := 0      // the units before the last COMMIT
	bareCommit := false // there has been one without a BEGIN
	written := false    // there has been a BEGIN since then
	for _, st := range statements {
		switch kind := st.Kind(); {
		case kind == syntax.Unsupported:
			return nil, fmt.Errorf("%s: instep cannot run %s exactly once; take it out of the script", st.Origin, migrate.Abridge(st.Shown))
		case kind == syntax.Begin && open == nil:
			open = &unit{begin: st.SQL}
			written = true
		case kind == syntax.Begin: // the server only warns
		case kind == syntax.Commit && open != nil:
			units = appendWritten(units, open)
			committed = len(units)
			open = nil
		case kind == syntax.Commit:
			join(units[committed:])
			committed = len(units)
			bareCommit = true
			written = false
		case kind == syntax.Alone && open != nil:
			return nil, fmt.Errorf("%s: %s cannot run inside BEGIN ... COMMIT", st.Origin, migrate.Abridge(st.Shown))
		case open != nil:
			open.statements = append(open.statements, st)
		default:
			units = append(units, unit{statements: []syntax.Statement{st}})
		}
	}
	switch {
	case open != nil && !bareCommit:
		return nil, fmt.Errorf("%s: a BEGIN has no COMMIT", file)
	case open != nil: // COMMIT; ...; BEGIN steps out of the transaction in which a tool runs the file, and back in
		units = appendWritten(units, open)
	case !written:
		join(units[committed:])
	}
	return units, nil
}

func appendWritten(units []unit, written *unit) []unit {
	if len(written.statements) == 0 {
		return units
	}
	return append(units, *written)
}

// join makes single statements one transaction, unless one of them cannot be in any.
func join(units []unit) {
	if slices.ContainsFunc(units, func(u unit) bool { return u.statements[0].Kind() == syntax.Alone }) {
		return
	}
	for i := range units {
		units[i].joined = i < len(units)-1
	}
}

// separate has each unit commit by itself. The server makes one transaction of a block, since that is sent at once.
func separate(units []unit, blocks []migrate.Lines) {
	for i := range units {
		units[i].joined = false
	}
	for _, block := range blocks {
		inside := func(u unit) bool { return u.statements[0].Line >= block.First && u.statements[0].Line <= block.Last }
		from := slices.IndexFunc(units, inside)
		if from < 0 {
			continue
		}
		to := from
		for to < len(units) && inside(units[to]) {
			to++
		}
		if !slices.ContainsFunc(units[from:to], func(u unit) bool { return u.begin != "" }) {
			join(units[from:to])
		}
	}
}

// Len counts the units.
func (s *Script) Len() int { return len(s.units) }

// Summaries describes each unit, as package migrate knows it.
func (s *Script) Summaries() []migrate.Statement { return s.summaries }

// Statements returns those of all units, in order.
func (s *Script) Statements() []syntax.Statement {
	var all []syntax.Statement
	for _, u := range s.units {
		all = append(all, u.statements...)
	}
	return all
}

// Settings returns the SETs that are in force after so many units. A local one lasts to the end of
// the file's transaction, even if --split commits that in pieces.
func (s *Script) Settings(done int) []string {
	open := done // the first unit of the transaction that is under way
	for open > 0 && s.units[open-1].joined {
		open--
	}
	var settings []string
	for i, u := range s.units[:done] {
		for _, st := range u.statements {
			if sql := st.Lasting(); sql != "" && (i >= open || !st.Local()) {
				settings = append(settings, sql)
			}
		}
	}
	return settings
}
