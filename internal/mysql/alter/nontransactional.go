package alter

import (
	"context"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// nontransactional caches, by database, the lower-case names through which a statement may write to
// a table that cannot roll back. They are such tables, and in a database that has any, also its views,
// functions and tables with triggers.
type nontransactional map[string]map[string]bool

// reachedBy reports whether a statement has one of the names.
func (n nontransactional) reachedBy(ctx context.Context, db *mysql.DB, p script.Part) (bool, error) {
	for _, name := range p.Tokens().Names(p.Schema) {
		if n[name.Schema] == nil {
			names, err := readNontransactional(ctx, db, name.Schema)
			if err != nil {
				return false, err
			}
			n[name.Schema] = names
		}
		if n[name.Schema][strings.ToLower(name.Name)] {
			return true, nil
		}
	}
	return false, nil
}

func readNontransactional(ctx context.Context, db *mysql.DB, schema string) (map[string]bool, error) {
	in := " = " + syntax.Literal(schema)
	rows, err := db.Query(ctx, "SELECT table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND table_schema"+in+
		" AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO' AND engine <> 'PERFORMANCE_SCHEMA')")
	if err != nil {
		return nil, err
	}
	if len(rows) > 0 {
		indirect, err := db.Query(ctx, "SELECT table_name FROM information_schema.views WHERE table_schema"+in+
			" UNION ALL SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema"+in+
			" UNION ALL SELECT routine_name FROM information_schema.routines WHERE routine_schema"+in)
		if err != nil {
			return nil, err
		}
		rows = append(rows, indirect...)
	}
	names := map[string]bool{}
	for _, row := range rows {
		names[strings.ToLower(row.Text(0))] = true
	}
	return names, nil
}
