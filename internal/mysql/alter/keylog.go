package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// keyLog captures by triggers, which write to a table in the application's own transactions.
//
// An entry is a letter and a key: k for a row of the table, o and n for the old and the new key of
// a parent, after the number of its watch and a colon, and s for a sweep. Its id is made of the
// time, the connection and the entry. So writers never wait for each other in the log, and a
// replica that runs their statements makes the same ids, which AUTO_INCREMENT would not.
//
// On MariaDB each trigger has a table of its own. Under the application's LOCK TABLES, that server fails a
// write with error 1442 if two triggers of a locked table write to one table that has been read before.
type keyLog struct {
	*shadow
	hooks   []hook
	sweep   bool // one is due, and has been held back
	checked time.Time
}

// hook is a trigger of instep's on one of the user's tables.
type hook struct {
	table      syntax.Name
	name, when string
	body       string
	log        syntax.Name // the table that it writes keys to, if it does
}

const (
	pageEntries = 5000
	// checkEvery is how often the catalog is read for DDL, which fires no trigger.
	checkEvery = 2 * time.Second
)

// startKeyLog begins with an empty log, since a resume compares every row anyway. Making a trigger
// waits for the open transactions that it would miss.
func (h *shadow) startKeyLog(ctx context.Context) (capture, error) {
	l := &keyLog{shadow: h, checked: time.Now()}
	if err := errors.Join(h.survey(ctx), h.dropKeyLog(ctx)); err != nil {
		return nil, err
	}
	l.design()
	for _, hook := range l.hooks {
		if !slices.Contains(h.Hooked, hook.table.Schema) && hook.table.Schema != h.table().Schema {
			h.Hooked = append(h.Hooked, hook.table.Schema)
		}
	}
	if err := h.saveState(ctx); err != nil {
		return nil, err
	}
	var err error
	if h.Settings.MariaDB {
		err = h.raiseFormat(ctx, 3) // an older instep would drop only the first table
	}
	for _, log := range h.logs {
		if err == nil { // it has the table's engine, so that an entry is rolled back just when its row is
			err = h.ddl(ctx, "CREATE TABLE "+log.SQL()+" (id VARBINARY(54) PRIMARY KEY, entry MEDIUMBLOB NOT NULL) ENGINE = "+syntax.Ident(h.Before.Engine))
		}
	}
	for _, hook := range l.hooks {
		if err == nil {
			err = h.install(ctx, hook)
		}
	}
	return l, err
}

func (c *crew) install(ctx context.Context, k hook) error {
	err := c.ddl(ctx, "CREATE TRIGGER "+k.table.Sibling(k.name).SQL()+" "+k.when+" ON "+k.table.SQL()+" FOR EACH ROW "+k.body, k.table)
	if mysql.IsRefusal(err) {
		return fmt.Errorf("cannot make a trigger on %s: %w\n  instep check says what is missing", k.table, err)
	}
	return err
}

// design gives each table that matters at most one trigger for each event.
func (l *keyLog) design() {
	l.logs = []syntax.Name{l.Log}
	old, now := loggedKey("OLD", l.key), loggedKey("NEW", l.key)
	k := l.hookFor(l.table(), "INSERT")
	k.body += k.write("k", now)
	k = l.hookFor(l.table(), "UPDATE")
	k.body += k.write("k", old) + when(old+" <> "+now, k.write("k", now))
	k = l.hookFor(l.table(), "DELETE")
	k.body += k.write("k", old)
	for i, w := range l.watching {
		if len(w.columns) < len(w.fk.ParentColumns) {
			continue // the parent does not exist
		}
		old, now := loggedKey("OLD", w.columns), loggedKey("NEW", w.columns)
		gone := func(k *hook) string {
			if w.inShadow == nil {
				return k.write("s", "''")
			}
			return k.write("o"+strconv.Itoa(i)+":", old)
		}
		if w.onDelete {
			k = l.hookFor(w.fk.Parent, "DELETE")
			k.body += when(whole("OLD", w.columns), gone(k))
		}
		if w.onUpdate {
			k = l.hookFor(w.fk.Parent, "UPDATE")
			came := ""
			if w.inShadow != nil && w.movesKey {
				came = when(whole("NEW", w.columns), k.write("n"+strconv.Itoa(i)+":", now))
			}
			k.body += when(whole("OLD", w.columns)+" AND "+old+" <> "+now, gone(k)+came)
		}
	}
	for i, k := range l.hooks {
		l.hooks[i].body = "BEGIN " + k.body + "END"
	}
}

// hookFor returns the trigger for an event on a table, which is valid until the next call.
func (l *keyLog) hookFor(table syntax.Name, event string) *hook {
	i := slices.IndexFunc(l.hooks, func(k hook) bool { return k.table == table && k.when == "AFTER "+event })
	if i >= 0 {
		return &l.hooks[i]
	}
	i = len(l.hooks)
	log := l.Log
	if l.Settings.MariaDB && i > 0 {
		log.Name += strconv.Itoa(i)
		l.logs = append(l.logs, log)
	}
	l.hooks = append(l.hooks, hook{table: table, name: l.standIn('c', i), when: "AFTER " + event, log: log})
	return &l.hooks[i]
}

func when(condition, statements string) string {
	return "IF " + condition + " THEN " + statements + "END IF; "
}

// whole is the condition that a key has no NULL, so that rows can refer to it.
func whole(row string, columns []mysql.Column) string {
	return newKeyset(row, columns).each(" AND ", func(_ int, c keyColumn) string { return c.ref + " IS NOT NULL" })
}

// loggedKey is a row's key as a session in UTC would print it, whatever the writer's time zone.
func loggedKey(row string, columns []mysql.Column) string {
	ks := newKeyset(row, columns)
	for i, c := range ks {
		if isTimestamp(c.Column) {
			ks[i].ref = fmt.Sprintf("IF(UNIX_TIMESTAMP(%[1]s) > 0, CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(%[1]s) SECOND), '0000-00-00 00:00:00')", c.ref)
		}
	}
	return ks.expr()
}

func (k *hook) write(kind, key string) string {
	return "INSERT INTO " + k.log.SQL() + " (entry, id) VALUES (CONCAT('" + kind + "', " + key + "), " +
		"CONCAT(UTC_TIMESTAMP(6), UNHEX(SHA2(CONCAT(CONNECTION_ID(), entry), 224)))) ON DUPLICATE KEY UPDATE id = id; "
}

func (l *keyLog) collect(ctx context.Context, s *session, thorough bool) (*dirt, bool, error) {
	if time.Since(l.checked) > checkEvery && s.lockedUntil.IsZero() {
		if err := errors.Join(l.checkUnchanged(ctx), l.checkAncestry(ctx)); err != nil {
			return nil, false, err
		} else if err := l.confirm(ctx); err != nil {
			return nil, false, err
		}
		l.checked = time.Now()
	}
	d := newDirt()
	more := false
	for _, log := range l.logs {
		full, err := l.takePage(ctx, s, log, d)
		if err != nil {
			return nil, false, err
		}
		more = more || full
	}
	if thorough && !more {
		d.sweep, l.sweep = l.sweep, false
	}
	return d, more, nil
}

// takePage moves the oldest entries of one table to d, and reports whether there may be more.
func (l *keyLog) takePage(ctx context.Context, s *session, log syntax.Name, d *dirt) (full bool, err error) {
	page := min(pageEntries, l.maxChunkRows())
	rows, err := s.conn.Query(ctx, fmt.Sprintf("SELECT id, entry FROM %s ORDER BY id LIMIT %d", log.SQL(), page))
	// By their ids, since a range would wait for the entries that are not committed.
	for batch := range slices.Chunk(rows, lookupKeys) {
		ids := make([]string, len(batch))
		for i, row := range batch {
			ids[i] = blob(bytesAt(row, 0))
			l.read(d, row.Text(1))
		}
		if err == nil {
			err = s.transact(ctx, func() error {
				return mysql.Run(ctx, s.conn, "DELETE "+log.SQL()+" FROM "+log.SQL()+" FORCE INDEX (PRIMARY) WHERE id IN ("+strings.Join(ids, ", ")+")")
			})
		}
	}
	return len(rows) == page, err
}

func (l *keyLog) read(d *dirt, entry string) {
	switch kind, rest := entry[0], entry[1:]; kind {
	case 'k':
		d.add(d.keys, l.sourceKey().parse(rest))
	case 's':
		l.sweep = true
	default:
		number, key, _ := strings.Cut(rest, ":")
		i, _ := strconv.Atoi(number) // design has written it
		w := l.watching[i]
		d.addLookup(lookup{watch: w, inSource: kind == 'n'}, newKeyset("", w.columns).parse(key))
	}
}

func (l *keyLog) confirm(ctx context.Context) error {
	if err := l.checkStorage(ctx); err != nil {
		return err
	}
	present := map[syntax.Name][]string{}
	for _, k := range l.hooks {
		if present[k.table] == nil {
			var err error
			present[k.table], err = l.db.TriggerNames(ctx, k.table)
			if err != nil {
				return err
			}
		}
		if !slices.Contains(present[k.table], k.name) {
			return changedMeanwhile(k.table, "instep's trigger "+k.name+" is gone")
		}
	}
	return nil
}

func (l *keyLog) stop() {}

// storageOf changes when a table or one of its partitions is truncated, which fires no trigger.
func (s *Server) storageOf(ctx context.Context, t *mysql.Table) (string, error) {
	if t.Engine != "InnoDB" {
		return s.createTime(ctx, t.Name)
	}
	name, pattern := s.db.Fold(t.Name), "^"
	for _, r := range name.Schema + "\x00" + name.Name {
		switch {
		case r == 0:
			pattern += "/"
		case r == '_' || '0' <= r && r <= '9' || r < 128 && 'a' <= r|0x20 && r|0x20 <= 'z':
			pattern += string(r)
		default: // InnoDB may spell it as @ and a code
			pattern += "([^0-9A-Za-z_]|@[0-9A-Za-z]{2}|@[0-9a-f]{4})"
		}
	}
	row, err := mysql.QueryRow(ctx, s.db, "SELECT SUM(table_id) FROM "+s.db.InnoDB("tables")+" WHERE name REGEXP '"+pattern+"(#|$)'")
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}

// dropKeyLog removes the log, after the triggers that write to it.
func (h *shadow) dropKeyLog(ctx context.Context) error {
	if !h.byTriggers() {
		return nil
	}
	if err := h.dropHooks(ctx, 'c'); err != nil {
		return err
	}
	// The name has the rebuild's token, so no other table begins with it.
	prefix := h.db.Fold(h.Log).Name
	names, err := h.tablesOf(ctx, h.Log.Schema)
	for _, name := range names {
		if log := h.Log.Sibling(name); err == nil && strings.HasPrefix(name, prefix) {
			err = h.ddl(ctx, "DROP TABLE IF EXISTS "+log.SQL(), log)
		}
	}
	return err
}

// dropHooks removes the triggers of a kind, from whichever tables have them by now.
func (h *shadow) dropHooks(ctx context.Context, kind byte) error {
	for _, schema := range append([]string{h.table().Schema}, h.Hooked...) {
		rows, err := h.db.Query(ctx, "SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE event_object_schema = "+syntax.Literal(schema)+
			" AND trigger_name LIKE '"+h.standInPrefix()+string(kind)+"%'")
		for _, row := range rows {
			if table := (syntax.Name{Schema: schema, Name: row.Text(1)}); err == nil {
				err = h.ddl(ctx, "DROP TRIGGER IF EXISTS "+table.Sibling(row.Text(0)).SQL(), table)
			}
		}
		if err != nil {
			return fmt.Errorf("cannot remove instep's triggers from database %s: %w", schema, err)
		}
	}
	return nil
}
