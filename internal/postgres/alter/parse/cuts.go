package parse

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// Unit returns the statements at a place, and whether they are those of a written BEGIN ... COMMIT.
func (s *Script) Unit(i int) (statements []syntax.Statement, written bool) {
	return s.units[i].statements, s.units[i].begin != ""
}

// FileStart returns the place of the first unit in the file that has another.
func (s *Script) FileStart(i int) int {
	for i > 0 && !s.summaries[i-1].EndsSource {
		i--
	}
	return i
}

// Isolate cuts the transaction before and after a unit, which is to run in chunks.
func (s *Script) Isolate(i int) { s.units[i].isolated = true }

// ClearCuts takes back every Isolate.
func (s *Script) ClearCuts() {
	for i := range s.units {
		s.units[i].isolated = false
	}
}

// commitsWithNext reports whether a unit and the next take effect together.
func (s *Script) commitsWithNext(i int, split bool) bool {
	return s.units[i].joined && !split && !s.units[i].isolated && !s.units[i+1].isolated
}

// piece is a statement of a transaction that has been cut.
type piece struct {
	syntax.Statement
	// commit numbers the commit that it is in.
	commit int
}

// CheckCuts refuses a script in which --split or Isolate cuts a transaction where the application's writes
// must not come between. It looks at the units from a place on, and only at their text. What a name stands for is
// not known here, so a doubt counts against the cut.
func (s *Script) CheckCuts(from int, split bool) error {
	var made newTables
	for _, u := range s.units[s.FileStart(min(from, len(s.units)-1)):from] {
		for _, st := range u.statements {
			made.follow(st)
		}
	}
	for from < len(s.units) {
		var pieces []piece
		commit := 0
		for more := true; more; from++ {
			for _, st := range s.units[from].statements {
				pieces = append(pieces, piece{st, commit})
			}
			more = s.units[from].joined
			if more && !s.commitsWithNext(from, split) {
				commit++
			}
		}
		if err := checkPieces(pieces, &made, split); err != nil {
			return err
		}
		if s.summaries[from-1].EndsSource {
			made = nil
		}
	}
	return nil
}

// checkPieces is given the statements of one transaction as it is written.
func checkPieces(pieces []piece, made *newTables, split bool) error {
	last := pieces[len(pieces)-1].commit
	flag, wayOut := "--batch", "--batch and -- instep: batch"
	if split {
		flag, wayOut = "--split", "--split"
	}
	var lapses lapses
	var backfills backfills
	for _, p := range pieces {
		made.follow(p.Statement)
		if last == 0 {
			continue
		}
		harm := lapses.follow(p, *made)
		if harm == "" {
			harm = backfills.follow(p, *made)
		}
		if p.Node.GetLockStmt() != nil && p.commit != last {
			harm = "release this lock before the statements that rely on it have run"
		}
		if harm != "" {
			return fmt.Errorf("%s: %s would %s\n  run the file without %s, so that it takes effect in one commit", p.Origin, flag, harm, wayOut)
		}
	}
	return nil
}

// tableName is a table's name as it is written. Its zero value stands for a table that the text does not name.
type tableName struct{ schema, name string }

func nameOf(r *pg.RangeVar) tableName { return tableName{r.GetSchemaname(), r.GetRelname()} }

// is reports whether two names may be of one table.
func (n tableName) is(other tableName) bool {
	return n.name == other.name && (n.schema == other.schema || n.schema == "" || other.schema == "")
}

// after returns the name that the table has after a statement.
func (n tableName) after(st syntax.Statement) tableName {
	rename, move := st.Node.GetRenameStmt(), st.Node.GetAlterObjectSchemaStmt()
	switch {
	case rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE && n.is(nameOf(rename.Relation)):
		n.name = rename.Newname
	case move.GetObjectType() == pg.ObjectType_OBJECT_TABLE && n.is(nameOf(move.Relation)):
		n.schema = move.Newschema
	}
	return n
}

// newTables are those that a file has made so far, and that the application does not write yet.
type newTables []tableName

func (t newTables) has(name tableName) bool { return slices.Contains(t, name) }

func (t *newTables) follow(st syntax.Statement) {
	n := st.Node
	if st.Created() != nil && !n.GetCreateStmt().GetIfNotExists() && !n.GetCreateTableAsStmt().GetIfNotExists() {
		*t = append(*t, nameOf(st.Created()))
	}
	if st.Renames() { // under another name it may be what the application writes
		*t = slices.DeleteFunc(*t, func(name tableName) bool { return name.after(st) != name })
	}
}
