// Package script reads a user's SQL into units, each of which runs exactly once. It changes nothing on the server.
//
// The server itself checks the syntax, by preparing each statement in a dry session. That session is given
// the script's SET statements too, since sql_mode decides how the rest is read.
package script

import (
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/syntax"
)

// Script is the statements of one run.
type Script struct {
	Units []Unit
	// Statements describes each of Units to package migrate.
	Statements []migrate.Statement

	fold func(syntax.Name) syntax.Name
}

// Unit is what runs once: one Part, or the Parts of a written transaction.
type Unit struct {
	Parts    []Part
	Kind     syntax.Kind   // DML for a transaction
	Grouped  bool          // it is a transaction of the script's own, even if of one Part
	Rollback bool          // the transaction ends in ROLLBACK
	Alter    *syntax.Alter // nil unless it alters a table
	Fresh    bool          // the script itself created the table that it alters
	Advance  journal.Advance
	// Needs names a temporary table that an earlier unit made, and that this or a later one uses.
	Needs string
	// LockedAt is the place of a LOCK TABLES that is to keep the application out while it runs, or "".
	LockedAt string

	newSession bool // no earlier unit's temporary table reaches it
}

// Part is one SQL statement, with the session state that it is read under.
type Part struct {
	Origin string // file and line
	SQL    string
	Kind   syntax.Kind
	Schema string // the default database

	mode syntax.Mode
}

// Tokens lexes the statement. They are not kept, since a script may be mostly data.
func (p Part) Tokens() syntax.Tokens { return syntax.Lex(p.SQL, p.mode) }

// markTemporaries works out which units cannot be resumed, since temporary tables end with their
// session. An ALTER must not be one of them: it may wait for hours, and drop what the table saved.
func (s *Script) markTemporaries() error {
	madeAt := map[string]int{}
	for i, u := range s.Units {
		if u.newSession {
			clear(madeAt)
		}
		for _, p := range u.Parts {
			if len(madeAt) == 0 && p.Kind != syntax.Opaque {
				continue
			}
			ts := p.Tokens()
			for _, name := range ts.Names("") {
				if from, ok := madeAt[name.Name]; ok && !ts.HasPrefix("DROP", "TEMPORARY", "TABLE", "IF") {
					for j := from + 1; j <= i; j++ {
						s.Units[j].Needs = name.Name
					}
				}
			}
			written, _ := syntax.TableRefs(ts, "")
			for _, ref := range written {
				if ts.HasPrefix("CREATE", "TEMPORARY") {
					madeAt[ref.Name.Name] = i
				} else if ts.HasPrefix("DROP") {
					delete(madeAt, ref.Name.Name)
				}
			}
		}
	}
	for _, u := range s.Units {
		if u.Alter != nil && u.Needs != "" {
			return fmt.Errorf("%s: temporary table %s is needed after this statement, and an interruption would lose it\n"+
				"  make it an ordinary table", u.Parts[0].Origin, u.Needs)
		}
	}
	return nil
}
