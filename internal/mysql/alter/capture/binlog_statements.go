package capture

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

func (h *handler) Statement(sql, schema string, connection int64) error {
	if sql == "BEGIN" || connection == h.adminID && h.isOwn(sql) {
		return nil
	}
	ts := syntax.Lex(sql, syntax.Mode{})
	switch kind := syntax.KindOf(ts); {
	case ts.HasPrefix("XA"):
		return h.xaStatement(ts)
	case kind == syntax.Finish, ts.At(0).IsAny("SAVEPOINT", "ROLLBACK", "RELEASE"):
		return nil
	case kind == syntax.DDL:
		if err := h.foreignDDL(sql, schema); err != nil {
			return err
		}
		// The query of a CREATE TABLE ... SELECT may call a function that writes.
		if syntax.IsStoredProgram(ts) || ts.Find("TABLE") < 0 || !ts.Contains("SELECT") {
			return nil
		}
	case syntax.IsTemporary(ts) && !ts.Contains("SELECT"):
		return nil
	}
	return h.loggedWrite(sql, ts, connection)
}

// isOwn tells instep's DDL from that of a session with the same id on a server upstream.
func (h *handler) isOwn(sql string) bool {
	return strings.Contains(sql, "DROP CHECK") || slices.ContainsFunc(h.group, func(r *spec.Rebuild) bool {
		return strings.Contains(sql, r.Token) || strings.Contains(sql, syntax.Ident(r.Shadow.Name))
	})
}

// foreignDDL handles someone else's DDL. It fails if that touches the table or its shadow.
func (h *handler) foreignDDL(sql, schema string) error {
	r := h.rows.table.Spec
	doubt := ""
	if !utf8.ValidString(sql) {
		doubt = "DDL in a character set other than UTF-8"
	}
	scan := false
	for _, ts := range readings(sql) {
		for _, object := range syntax.Objects(ts, schema) {
			name := h.db.Fold(object.Name)
			switch {
			case object.Type != "TABLE":
				// The view, routine or trigger behind a write that was judged harmless may have gone before it was looked for.
				if h.paths != nil && object.Type != "DATABASE" && !ts.HasPrefix("CREATE") {
					doubt = "writes logged as statements"
				}
			case ts.HasPrefix("CREATE") && ts.Find("INDEX") < 0: // IF NOT EXISTS, on a table that does
			case name == h.rows.name, name == h.db.Fold(r.Shadow), r.Private != "" && name.Schema == r.Private:
				return shadow.ChangedMeanwhile(r.Before.Name, "it ran "+abridged(ts))
			case h.rows.watched[name] != nil:
				h.rows.altered[name] = true
				scan = true
			}
		}
	}
	if h.paths != nil {
		h.paths.stale = true
	}
	h.inbox.noteDDL()
	return h.note(func(cs *changeSet) {
		cs.scan = cs.scan || scan
		if doubt != "" {
			cs.doubt = doubt
		}
	})
}

// loggedWrite handles a write that was logged as a statement.
func (h *handler) loggedWrite(sql string, ts syntax.Tokens, connection int64) (err error) {
	if h.paths == nil || h.paths.stale {
		h.paths, err = readWritePaths(h.ctx, h.db, h.rows.tables())
		if err != nil {
			return fmt.Errorf("cannot tell what a write logged as a statement touches: %w", err)
		}
	}
	if h.paths.isHarmless(sql) {
		return nil
	}
	return h.Opaque(fmt.Sprintf("a write that connection %d logged as a statement (binlog_format is not ROW): %s",
		connection, abridged(ts)))
}

// writePaths is the names through which a statement might write to the table, and those through which
// it cannot. Names are in lower case and without their schema, which errs on the safe side.
type writePaths struct {
	risky map[string]bool
	stale bool // there has been DDL since they were read
	// partial is set if the account cannot see every view, routine and trigger, so that any name may be one.
	partial bool
}

// writePathsSQL lists every name, and whether a statement with it may write to a table that it does not name.
//
//go:embed write_paths.sql
var writePathsSQL string

// readWritePaths takes the table and those that cascade to it.
func readWritePaths(ctx context.Context, db *mysql.DB, followed []syntax.Name) (*writePaths, error) {
	grants, err := db.Grants(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := db.Query(ctx, writePathsSQL)
	if err != nil {
		return nil, err
	}
	p := &writePaths{risky: map[string]bool{}, partial: len(grants.Missing("", "SELECT", "TRIGGER")) > 0}
	for _, table := range followed {
		p.risky[strings.ToLower(table.Name)] = true
	}
	for _, row := range rows {
		name := strings.ToLower(row.Text(0))
		p.risky[name] = p.risky[name] || row.Bool(1)
	}
	return p, nil
}

// isHarmless reports whether a write names a plain table, and neither the rebuilt one, its ancestors,
// a view, a routine nor a table with triggers.
func (p *writePaths) isHarmless(sql string) bool {
	if p.partial || !utf8.ValidString(sql) {
		return false
	}
	namesPlainTable := false
	for _, reading := range readings(sql) {
		for _, t := range reading {
			risky, known := p.risky[strings.ToLower(t.Value())]
			if !known || !t.IsName() {
				continue
			}
			if risky {
				return false
			}
			namesPlainTable = true
		}
	}
	return namesPlainTable
}

// readings lexes a statement under each quoting mode that its session may have had.
func readings(sql string) []syntax.Tokens {
	return []syntax.Tokens{
		syntax.Lex(sql, syntax.Mode{}),
		syntax.Lex(sql, syntax.Mode{ANSIQuotes: true}),
		syntax.Lex(sql, syntax.Mode{ANSIQuotes: true, NoBackslashEscapes: true}),
	}
}

// abridged shows the start of a statement, without the values that it may hold.
func abridged(ts syntax.Tokens) string {
	const most = 8
	n := slices.IndexFunc(ts, func(t syntax.Token) bool { return t.Kind == syntax.String })
	if n < 0 && len(ts) <= most {
		return ts.String()
	}
	if n < 0 || n > most {
		n = most
	}
	return ts[:n].String() + " ..."
}
