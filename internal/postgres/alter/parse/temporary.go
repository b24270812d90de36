package parse

import (
	"fmt"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// temporary is the persistence of a temporary table.
const temporary = "t"

// CheckTemporaries refuses a script that names a temporary table after the transaction that made it.
// Each transaction has a session of its own, so the name would mean nothing, or else a real table.
func (s *Script) CheckTemporaries(split bool) error {
	expired := map[string]string{} // where each temporary table of an earlier transaction was made
	for from := 0; from < len(s.units); {
		t := s.Transaction(from, split)
		if s.units[from].newSession {
			clear(expired)
		}
		made := map[string]string{}
		for _, st := range t.Statements {
			if created := temporaryOf(st); created != nil {
				made[created.Relname] = st.Origin
				delete(expired, created.Relname)
				if dropsOnCommit(st) && !s.units[t.To-1].joined { // at a cut it would go too soon
					delete(made, created.Relname)
				}
			}
			for _, dropped := range st.Dropped() {
				delete(made, dropped.Relname)
			}
			if err := checkNotExpired(st, expired); err != nil {
				return err
			}
		}
		maps.Copy(expired, made)
		from = t.To
	}
	return nil
}

func checkNotExpired(st syntax.Statement, expired map[string]string) error {
	if len(expired) == 0 {
		return nil
	}
	expressions := syntax.Find[*pg.CommonTableExpr](st.Node)
	for _, table := range slices.Concat(syntax.Find[*pg.RangeVar](st.Node), st.Dropped()) {
		if slices.ContainsFunc(expressions, func(e *pg.CommonTableExpr) bool { return e.Ctename == table.Relname }) {
			continue
		}
		if origin, lost := expired[table.Relname]; lost && (table.Schemaname == "" || table.Schemaname == "pg_temp") {
			return fmt.Errorf("%s: the temporary table %s from %s ends with its transaction\n"+
				"  make it an ordinary table", st.Origin, table.Relname, origin)
		}
	}
	return nil
}

// temporaryOf returns the temporary table or view that a statement makes, or nil.
func temporaryOf(st syntax.Statement) *pg.RangeVar {
	for _, made := range []*pg.RangeVar{st.Created(), st.Node.GetViewStmt().GetView(), st.Node.GetSelectStmt().GetIntoClause().GetRel()} {
		if made.GetRelpersistence() == temporary || made.GetSchemaname() == "pg_temp" {
			return made
		}
	}
	return nil
}

// dropsOnCommit reports whether a temporary table would not outlast its transaction in any client.
func dropsOnCommit(st syntax.Statement) bool {
	const drop = pg.OnCommitAction_ONCOMMIT_DROP
	return st.Node.GetCreateStmt().GetOncommit() == drop || st.Node.GetCreateTableAsStmt().GetInto().GetOnCommit() == drop
}
