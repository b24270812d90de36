// Package parse is the first stage of an apply. It turns files of SQL into a Script, and that into
// the Transactions which the later stages take one at a time.
//
// A file is one transaction, unless it has a BEGIN ... COMMIT of its own, or a statement that cannot be
// in a transaction, or --split is given. Only tables.go asks the server anything, and it changes nothing.
package parse

import (
	"crypto/sha256"
	"fmt"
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
	// newSession says that the temporary tables of earlier units are gone.
	newSession bool
}

// read parses the sources, without a server.
func read(sources []migrate.Source) (*Script, error) {
	s := &Script{}
	digest := sha256.New()
	for _, source := range sources {
		fmt.Fprint(digest, source.Salt)
		statements, err := syntax.ParseFile(source.Name, source.Text)
		if err != nil {
			return nil, err
		}
		units, err := group(source.Name, statements)
		if err != nil {
			return nil, err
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
	var open *unit // the written transaction that has yet to commit
	oneTransaction := true
	for _, st := range statements {
		switch kind := st.Kind(); {
		case kind == syntax.Unsupported:
			return nil, fmt.Errorf("%s: instep cannot run %s exactly once; take it out of the script", st.Origin, migrate.Abridge(st.Shown))
		case kind == syntax.Begin && open == nil:
			open = &unit{begin: st.SQL}
			oneTransaction = false
		case kind == syntax.Commit && open != nil:
			if len(open.statements) > 0 {
				units = append(units, *open)
			}
			open = nil
		case kind == syntax.Begin || kind == syntax.Commit: // the server only warns
		case kind == syntax.Alone && open != nil:
			return nil, fmt.Errorf("%s: %s cannot run inside BEGIN ... COMMIT", st.Origin, migrate.Abridge(st.Shown))
		case open != nil:
			open.statements = append(open.statements, st)
		default:
			units = append(units, unit{statements: []syntax.Statement{st}})
			oneTransaction = oneTransaction && kind != syntax.Alone
		}
	}
	if open != nil {
		return nil, fmt.Errorf("%s: a BEGIN has no COMMIT", file)
	}
	for i := range units {
		units[i].joined = oneTransaction && i < len(units)-1
	}
	return units, nil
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
