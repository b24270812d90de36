package source

import (
	"context"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/rows"
	"instep/internal/mysql/source/tracker"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// statementRouter handles the statements inside transactions. DDL goes to the tracker. A write that
// was logged without its rows has every table loaded again that it may have changed.
type statementRouter struct {
	log    binaryLog
	lexer  tracker.Lexer
	scope  *catalog.Scope
	tables *tracker.Tracker
	rows   *rows.Router
	// indirect is read at the first such write, and again after DDL.
	indirect *indirectWriters
}

// changesNoRows are the first words of statements that can be passed over.
var changesNoRows = []string{"XA", "SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "OPTIMIZE", "SET", "INSTALL", "UNINSTALL"}

// route handles a statement of the transaction at a position.
func (r *statementRouter) route(ctx context.Context, h change.Handler, e *event, at binlog.Position) error {
	q, err := binlog.ParseQuery(e.kind, e.body)
	if err != nil {
		return err
	}
	s, err := r.lexer.Lex(ctx, q, e.time, e.threadSpecific)
	if err != nil {
		return err
	}
	switch first := s.Tokens.At(0); {
	case first.Kind == syntax.End, first.IsAny(changesNoRows...):
	case first.Is("ANALYZE") && s.Tokens.At(1).IsAny("TABLE", "TABLES"): // MariaDB's ANALYZE UPDATE runs the update
	case first.Is("ROLLBACK"):
		r.rows.DoubtWritten(h, rolledBack)
	case s.IsDDL():
		r.indirect = nil
		return r.tables.ApplyDDL(ctx, h, s, at)
	case first.Is("REPAIR"):
		for _, name := range s.Tokens.Names(s.Database) {
			if t := r.tables.Table(r.scope.Fold(name)); t != nil {
				h.Doubt(t.ID, "it was repaired")
			}
		}
	default:
		return r.write(ctx, h, s, at)
	}
	return nil
}

// write takes every name in the statement for that of a table which it may have changed.
func (r *statementRouter) write(ctx context.Context, h change.Handler, s *tracker.Statement, at binlog.Position) (err error) {
	if r.indirect == nil {
		r.indirect, err = r.readIndirectWriters(ctx, at)
		if err != nil {
			return err
		}
	}
	why := "a write was logged as a statement, without its rows (the session's binlog_format was not ROW): " +
		strings.ToUpper(s.Tokens[0].Text) + " ..."
	var names []schema.Name
	for i := range s.Tokens {
		if name, n := s.Tokens[i:].Name(s.Database); n > 0 && !s.Tokens.At(i-1).Is(".") {
			names = append(names, r.scope.Fold(name))
		}
	}
	if slices.ContainsFunc(names, func(name schema.Name) bool { return r.indirect.mayInclude(name, at) }) {
		r.tables.DoubtAll(h, why)
	}
	for _, name := range names {
		r.tables.DoubtWithChildren(h, name, why)
	}
	return nil
}

// indirectWriters are the objects through which a statement may write to other tables than it names:
// views, routines and tables with triggers.
type indirectWriters struct {
	// names are in lower case and without their database, which errs on the safe side.
	names map[string]bool
	// hidden says of each database with copied tables whether the account cannot see such objects there.
	hidden map[string]bool
	// unsureUntil is up to where the catalog may have lost such objects since the stream's position.
	unsureUntil binlog.Position
}

// mayInclude reports whether a name may have been that of such an object at a position.
func (w *indirectWriters) mayInclude(name schema.Name, at binlog.Position) bool {
	hidden, copied := w.hidden[name.Schema]
	listed := !catalog.IsInternal(name.Schema) && w.names[strings.ToLower(name.Table)]
	return listed || hidden || copied && at.Before(w.unsureUntil)
}

const indirectWritersSQL = "SELECT table_name FROM information_schema.views WHERE table_schema NOT IN ('sys', 'mysql')" +
	" UNION SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema NOT IN ('sys', 'mysql')" +
	" UNION SELECT routine_name FROM information_schema.routines WHERE routine_schema NOT IN ('sys', 'mysql')"

func (r *statementRouter) readIndirectWriters(ctx context.Context, at binlog.Position) (*indirectWriters, error) {
	db := r.log.server.DB
	found, err := db.Query(ctx, indirectWritersSQL)
	if err != nil {
		return nil, err
	}
	w := &indirectWriters{names: map[string]bool{}, hidden: map[string]bool{}}
	for _, row := range found {
		w.names[strings.ToLower(row.Text(0))] = true
	}
	grants, err := db.Grants(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range r.tables.Names() {
		w.hidden[name.Schema] = len(grants.Missing(name.Schema, "TRIGGER", "EXECUTE")) > 0
	}
	w.unsureUntil, err = r.ddlAhead(ctx, at)
	return w, err
}

// ddlAhead returns the end of the log, unless it is sure that there is no DDL between a position and there.
func (r *statementRouter) ddlAhead(ctx context.Context, from binlog.Position) (binlog.Position, error) {
	const mostRead = 32 << 20
	end, err := binlog.End(ctx, r.log.server.DB)
	if err != nil || end.File != from.File || end.Offset > from.Offset+mostRead {
		return end, err
	}
	found := false
	err = r.log.readSome(ctx, binlog.Start{Position: from}, func(e binlog.Event) (err error) {
		found, err = r.isDDL(ctx, e)
		if err != nil {
			return err
		}
		if found || !e.End.Before(end) {
			return errEnough
		}
		return nil
	})
	if err != nil || found {
		return end, err
	}
	return binlog.Position{}, nil
}

func (r *statementRouter) isDDL(ctx context.Context, e binlog.Event) (bool, error) {
	if !binlog.IsQuery(e.Type) {
		return false, nil
	}
	q, err := binlog.ParseQuery(e.Type, e.Body)
	if err != nil {
		return false, err
	}
	s, err := r.lexer.Lex(ctx, q, e.Time(), e.ThreadSpecific())
	return err == nil && s.IsDDL(), err
}
