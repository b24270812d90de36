package plan

import (
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// Transaction is how one of a script's transactions is carried out on one server.
type Transaction struct {
	Written parse.Transaction
	// Steps are what the user is shown, by the statements' places.
	Steps []migrate.Step
	// FirstSlow is the place of the first statement that is prepared, or -1. Work is nil if there is none.
	FirstSlow int
	Work      *Work
	// Shadows is nil if no table is rebuilt.
	Shadows *Shadows
}

func (t *Transaction) finish() { t.Steps[len(t.Steps)-1].Commits = t.Written.Changes() }

// Method is the costliest of the prepared statements, or "" if there is none.
func (t *Transaction) Method() migrate.Method {
	switch {
	case t.Shadows != nil:
		return migrate.Rebuild
	case t.Work != nil:
		return migrate.Concurrent
	}
	for _, step := range t.Steps {
		if step.Method == migrate.Undecided {
			return migrate.Undecided
		}
	}
	return ""
}

// Absorbed returns the places of the UPDATEs and DELETEs that a shadow makes, and whose rows are therefore not logged.
func Absorbed(statements []syntax.Statement, steps []migrate.Step) (places []int) {
	for place, st := range statements {
		if st.Modified() != nil && steps[place].Method == migrate.Rebuild {
			places = append(places, place)
		}
	}
	return places
}

// Work is what a transaction takes beside its shadows, in order. It is stored in the journal.
type Work struct {
	// Extensions are made first, since the rest may need them.
	Extensions []Extension   `json:"extensions,omitempty"`
	Ahead      []*Concurrent `json:"ahead,omitempty"`
	Reindex    []string      `json:"reindex,omitempty"`
	// Orphans are queries that must find no row just before the commit. They may read shadows.
	Orphans []string `json:"orphans,omitempty"`
	// Locks are those on live tables that the commit takes first, beside those of any swap.
	Locks []session.TableLock `json:"locks,omitempty"`
	// Instead has what the commit runs in place of a statement, by its place. That may be nothing.
	Instead map[int][]string `json:"instead"`
	// Later are the indexes that are built after the commit. Validate are run last, and block nobody.
	Later    []*Concurrent `json:"later,omitempty"`
	Validate []string      `json:"validate,omitempty"`
}

// Extension is one that the script creates.
type Extension struct {
	// Names are its own, and those that CASCADE brings.
	Names  []string `json:"names"`
	Create string   `json:"create"`
}

// Enforced names the indexes and constraints that refuse rows before the commit.
func (w *Work) Enforced() (names []string) {
	if w == nil {
		return nil
	}
	for _, recipe := range w.Ahead {
		for _, index := range recipe.Indexes {
			if index.Unique {
				names = append(names, index.Final)
			}
		}
		for _, constraint := range recipe.Constraints {
			names = append(names, constraint.Final)
		}
	}
	return names
}

// NotOnline is the refusal of a transaction that cannot be both online and one commit.
type NotOnline struct {
	Statement syntax.Statement
	Why       string
	// WayOut, if set, is one that gives nothing up but this file's being one transaction.
	WayOut string
	// MayPass says that the cause may be something that an earlier transaction has yet to make.
	MayPass bool
	// MayBatch says that it is large DML.
	MayBatch bool
}

func (e NotOnline) Error() string {
	text := fmt.Sprintf("%s: this cannot run online in one transaction: %s", e.Statement.Origin, e.Why)
	if e.WayOut != "" {
		text += "\n  " + e.WayOut
	}
	if e.MayBatch {
		text += "\n  --batch runs it in chunks where that is safe, but commits each by itself, and apart from the rest of the file"
	}
	return text + "\n  --allow-blocking runs the transaction as written, but the application waits for its locks until it ends"
}

const ownFile = "if it need not commit together with the others, move it to a file of its own"

func notOnline(st syntax.Statement, format string, args ...any) NotOnline {
	return NotOnline{Statement: st, Why: fmt.Sprintf(format, args...)}
}

// movable is notOnline for a statement that runs well in a transaction of its own.
func movable(st syntax.Statement, format string, args ...any) NotOnline {
	return NotOnline{Statement: st, Why: fmt.Sprintf(format, args...), WayOut: ownFile}
}

// cutAfter is notOnline for a statement that runs well at the end of a transaction.
func cutAfter(st syntax.Statement, format string, args ...any) NotOnline {
	return NotOnline{Statement: st, Why: fmt.Sprintf(format, args...), WayOut: "if the statements after it need not commit together with it, move them to a later file"}
}
