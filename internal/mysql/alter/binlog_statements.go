package alter

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/mysql/syntax"
)

func (c *binlogCapture) Statement(sql, schema string, connection int64) error {
	if sql == "BEGIN" || connection == c.admin.ID && c.isOwn(sql) {
		return nil
	}
	ts := syntax.Lex(sql, syntax.Mode{})
	switch kind := syntax.KindOf(ts); {
	case ts.HasPrefix("XA"):
		return c.xaStatement(ts)
	case kind == syntax.Finish, ts.At(0).IsAny("SAVEPOINT", "ROLLBACK", "RELEASE"):
		return nil
	case kind == syntax.DDL:
		if err := c.definition(sql, schema); err != nil || syntax.IsStoredProgram(ts) || ts.Find("TABLE") < 0 || !ts.Contains("SELECT") {
			return err
		}
	case syntax.IsTemporary(ts) && !ts.Contains("SELECT"):
		return nil
	}
	return c.write(sql, ts, connection)
}

// isOwn tells instep's DDL from that of a session with the same id on a server upstream.
func (c *binlogCapture) isOwn(sql string) bool {
	return strings.Contains(sql, "DROP CHECK") || slices.ContainsFunc(c.members, func(h *shadow) bool {
		return strings.Contains(sql, h.Token) || strings.Contains(sql, syntax.Ident(h.Shadow.Name))
	})
}

func (c *binlogCapture) Opaque(what string) error {
	return c.note(func(d *dirt) { d.doubt = what })
}

// An XA transaction's rows are logged when it is prepared, but it commits, or not, later.
func (c *binlogCapture) xaStatement(ts syntax.Tokens) error {
	xid := ts[min(2, len(ts)):].String()
	switch pending, known := c.prepared[xid]; {
	case ts.At(1).IsAny("START", "BEGIN"):
		c.xa = newDirt()
	case ts.At(1).Is("END"):
		c.xid = xid
	case ts.At(1).Is("ROLLBACK"):
		delete(c.prepared, xid)
	case ts.At(1).Is("COMMIT") && known:
		delete(c.prepared, xid)
		return c.note(func(d *dirt) { d.merge(pending) })
	case ts.At(1).Is("COMMIT"):
		return c.Opaque("an XA transaction that was prepared before the rebuild began")
	}
	return nil
}

func (c *binlogCapture) Prepared(committed bool) error {
	pending := c.xa
	c.xa = nil
	if pending == nil {
		return nil
	}
	if committed {
		return c.note(func(d *dirt) { d.merge(pending) })
	}
	c.prepared[c.xid] = pending
	return nil
}

// readings lexes a statement under each quoting mode that its session may have had.
func readings(sql string) []syntax.Tokens {
	return []syntax.Tokens{
		syntax.Lex(sql, syntax.Mode{}),
		syntax.Lex(sql, syntax.Mode{ANSIQuotes: true}),
		syntax.Lex(sql, syntax.Mode{ANSIQuotes: true, NoBackslashEscapes: true}),
	}
}

// definition handles someone else's DDL.
func (c *binlogCapture) definition(sql, schema string) error {
	unsure := ""
	if !utf8.ValidString(sql) {
		unsure = "DDL in a character set other than UTF-8"
	}
	sweep := false
	for _, ts := range readings(sql) {
		for _, object := range syntax.Objects(ts, schema) {
			name := c.db.Fold(object.Name)
			switch {
			case object.Type != "TABLE":
				// What carried a write that was judged harmless may be gone before it was looked for.
				if c.reach != nil && object.Type != "DATABASE" && !ts.HasPrefix("CREATE") {
					unsure = "writes logged as statements"
				}
			case ts.HasPrefix("CREATE") && ts.Find("INDEX") < 0: // IF NOT EXISTS, on a table that does
			case name == c.name, name == c.db.Fold(c.Shadow), c.Private != "" && name.Schema == c.Private:
				return changedMeanwhile(c.table(), "it ran "+abridged(ts))
			case c.watched[name] != nil:
				c.reshaped[name], sweep = true, true
			}
		}
	}
	if c.reach != nil {
		c.reach.stale = true
	}
	return c.note(func(d *dirt) {
		c.sawDDL, d.sweep = true, d.sweep || sweep
		if unsure != "" {
			d.doubt = unsure
		}
	})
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

// reach is the names through which a statement might write to the table, and those through which
// it cannot. Names are in lower case and without their schema, which errs on the safe side.
type reach struct {
	risky map[string]bool
	stale bool
	// partial is set if the account cannot see every view, routine and trigger, so that any name may be one.
	partial bool
}

func (c *binlogCapture) readReach() (*reach, error) {
	grants, err := c.db.Grants(c.ctx)
	if err != nil {
		return nil, err
	}
	rows, err := c.db.Query(c.ctx, "SELECT table_name, table_type <> 'BASE TABLE' FROM information_schema.tables"+
		" WHERE table_schema NOT IN ('sys', 'information_schema', 'performance_schema')"+
		" UNION SELECT event_object_table, TRUE FROM information_schema.triggers WHERE event_object_schema <> 'sys'"+
		" UNION SELECT routine_name, TRUE FROM information_schema.routines WHERE routine_schema <> 'sys'")
	r := &reach{risky: map[string]bool{strings.ToLower(c.name.Name): true}, partial: len(grants.Missing("", "SELECT", "TRIGGER")) > 0}
	for name := range c.watched {
		r.risky[strings.ToLower(name.Name)] = true
	}
	for _, row := range rows {
		name := strings.ToLower(row.Text(0))
		r.risky[name] = r.risky[name] || row.Bool(1)
	}
	return r, err
}

// write handles a write that was logged as a statement. It is harmless only if it names a plain
// table, and neither ours, its ancestors, a view, a routine nor a table with triggers.
func (c *binlogCapture) write(sql string, ts syntax.Tokens, connection int64) (err error) {
	if c.reach == nil || c.reach.stale {
		c.reach, err = c.readReach()
		if err != nil {
			return fmt.Errorf("cannot tell what a write logged as a statement touches: %w", err)
		}
	}
	plain := false
	risky := c.reach.partial || !utf8.ValidString(sql)
	for _, reading := range readings(sql) {
		for _, t := range reading {
			if isRisky, known := c.reach.risky[strings.ToLower(t.Value())]; known && t.IsName() {
				plain, risky = plain || !isRisky, risky || isRisky
			}
		}
	}
	if plain && !risky {
		return nil
	}
	return c.Opaque(fmt.Sprintf("a write that connection %d logged as a statement (binlog_format is not ROW): %s", connection, abridged(ts)))
}
