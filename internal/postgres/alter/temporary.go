package alter

import (
	"fmt"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// temporary is the persistence of a temporary table.
const temporary = "t"

// checkTemporaries refuses a script that names a temporary table after the transaction that made it.
// Each transaction has a session of its own, so the name would mean nothing, or else a real table.
func (sc *script) checkTemporaries(split bool) error {
	madeAt := map[string]string{}
	for from := 0; from < len(sc.units); {
		t := sc.transaction(from, split)
		if sc.units[from].newSession {
			clear(madeAt)
		}
		made := map[string]string{}
		for _, p := range t.parts {
			if created := temporaryOf(p); created != nil {
				made[created.Relname] = p.origin
				delete(madeAt, created.Relname)
				if dropsOnCommit(p) {
					delete(made, created.Relname)
				}
			}
			for _, dropped := range p.Dropped() {
				delete(made, dropped.Relname)
			}
			if len(madeAt) == 0 {
				continue
			}
			expressions := syntax.Find[*pg.CommonTableExpr](p.Node)
			for _, table := range slices.Concat(syntax.Find[*pg.RangeVar](p.Node), p.Dropped()) {
				if slices.ContainsFunc(expressions, func(e *pg.CommonTableExpr) bool { return e.Ctename == table.Relname }) {
					continue
				}
				if origin, lost := madeAt[table.Relname]; lost && (table.Schemaname == "" || table.Schemaname == "pg_temp") {
					return fmt.Errorf("%s: the temporary table %s from %s ends with its transaction\n  make it an ordinary table", p.origin, table.Relname, origin)
				}
			}
		}
		maps.Copy(madeAt, made)
		from = t.to
	}
	return nil
}

// temporaryOf returns the temporary table or view that a statement makes, or nil.
func temporaryOf(p part) *pg.RangeVar {
	for _, made := range []*pg.RangeVar{p.Created(), p.Node.GetViewStmt().GetView(), p.Node.GetSelectStmt().GetIntoClause().GetRel()} {
		if made.GetRelpersistence() == temporary || made.GetSchemaname() == "pg_temp" {
			return made
		}
	}
	return nil
}

// dropsOnCommit reports whether a temporary table would not outlast its transaction in any client.
func dropsOnCommit(p part) bool {
	const drop = pg.OnCommitAction_ONCOMMIT_DROP
	return p.Node.GetCreateStmt().GetOncommit() == drop || p.Node.GetCreateTableAsStmt().GetInto().GetOnCommit() == drop
}
