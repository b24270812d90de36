package capture

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// keyLog captures by triggers, which write to a table in the application's own transactions.
//
// An entry is a letter and a key: k for a row of the table, o and n for the old and the new key of
// a parent, after the number of its watch and a colon, and s for a scan. Its id is made of the
// time, the connection and the entry. So writers never wait for each other in the log, and a
// replica that runs their statements makes the same ids, which AUTO_INCREMENT would not.
//
// On MariaDB each trigger has a table of its own. Under the application's LOCK TABLES, that server fails a
// write with error 1442 if two triggers of a locked table write to one table that has been read before.
type keyLog struct {
	base     *baseline
	triggers []*trigger
	tables   []syntax.Name // that the triggers write to

	scanDue bool      // a scan has been asked for, and held back
	checked time.Time // when the catalog was last read for DDL, which fires no trigger
}

const (
	pageEntries      = 5000
	entriesPerDelete = 500
)

// startKeyLog begins with an empty log, since a resume compares every row anyway. Making a trigger
// waits for the open transactions that it would miss.
func startKeyLog(ctx context.Context, group *shadow.Group, base *baseline, j *journal.Journal) (*keyLog, error) {
	l := &keyLog{base: base, checked: time.Now()}
	if err := base.readWatches(ctx); err != nil {
		return nil, err
	}
	if err := DropKeyLog(ctx, group, base.table); err != nil {
		return nil, err
	}
	l.triggers = designTriggers(base.table, base.watches)
	r := base.table.Spec
	for _, t := range l.triggers {
		if !slices.Contains(l.tables, t.log) {
			l.tables = append(l.tables, t.log)
		}
		if schema := t.table.Schema; schema != r.Before.Name.Schema && !slices.Contains(r.TriggerSchemas, schema) {
			r.TriggerSchemas = append(r.TriggerSchemas, schema)
		}
	}
	if err := group.Save(ctx); err != nil {
		return nil, err
	}
	if r.Settings.MariaDB {
		if err := j.AdmitSplitKeyLog(ctx); err != nil {
			return nil, err
		}
	}
	return l, l.create(ctx, group.Admin)
}

func (l *keyLog) create(ctx context.Context, admin *ddl.Admin) error {
	// The log has the table's engine, so that an entry is rolled back just when its row is.
	definition := " (id VARBINARY(54) PRIMARY KEY, entry MEDIUMBLOB NOT NULL) ENGINE = " + syntax.Ident(l.base.table.Spec.Before.Engine)
	for _, table := range l.tables {
		if err := admin.Run(ctx, "CREATE TABLE "+table.SQL()+definition); err != nil {
			return err
		}
	}
	for _, t := range l.triggers {
		if err := admin.AddTrigger(ctx, t.table, t.name, "AFTER "+t.event, "BEGIN "+t.statements+"END"); err != nil {
			return err
		}
	}
	return nil
}

// DropKeyLog removes what a capture by triggers has made for a table: the triggers, and then the tables that they write to.
func DropKeyLog(ctx context.Context, group *shadow.Group, table *shadow.Table) error {
	if !table.Spec.ByTriggers() {
		return nil
	}
	if err := table.DropTriggers(ctx, spec.CaptureTrigger); err != nil {
		return err
	}
	first := table.Spec.KeyLog
	names, err := group.DB.TableNames(ctx, first.Schema)
	if err != nil {
		return err
	}
	for _, name := range names {
		// The name has the rebuild's token, so no other table begins with it.
		if !strings.HasPrefix(name, group.DB.Fold(first).Name) {
			continue
		}
		log := first.Sibling(name)
		if err := group.Admin.Run(ctx, "DROP TABLE IF EXISTS "+log.SQL(), log); err != nil {
			return err
		}
	}
	return nil
}

func (l *keyLog) collect(ctx context.Context, conn *shadow.Conn, thorough bool) (_ *changeSet, more bool, err error) {
	if time.Since(l.checked) > checkEvery && !conn.Locked() {
		if err := l.base.checkDefinitions(ctx); err != nil {
			return nil, false, err
		}
		if err := l.confirm(ctx); err != nil {
			return nil, false, err
		}
		l.checked = time.Now()
	}
	cs := newChangeSet()
	for _, table := range l.tables {
		full, err := l.takePage(ctx, conn, table, cs)
		if err != nil {
			return nil, false, err
		}
		more = more || full
	}
	if thorough && !more {
		cs.scan = l.scanDue
		l.scanDue = false
	}
	return cs, more, nil
}

// takePage moves the oldest entries of one table to cs, and reports whether there may be more.
func (l *keyLog) takePage(ctx context.Context, conn *shadow.Conn, log syntax.Name, cs *changeSet) (full bool, err error) {
	page := min(pageEntries, l.base.table.Mapping.MaxChunkRows())
	rows, err := conn.Query(ctx, fmt.Sprintf("SELECT id, entry FROM %s ORDER BY id LIMIT %d", log.SQL(), page))
	if err != nil {
		return false, err
	}
	// They are deleted by their ids, since a range would wait for the entries that are not committed.
	for batch := range slices.Chunk(rows, entriesPerDelete) {
		ids := make([]string, len(batch))
		for i, row := range batch {
			ids[i] = syntax.Blob(row.Bytes(0))
			l.noteEntry(cs, row.Text(1))
		}
		sql := "DELETE " + log.SQL() + " FROM " + log.SQL() + " FORCE INDEX (PRIMARY) WHERE id IN (" + strings.Join(ids, ", ") + ")"
		if err := conn.Transact(ctx, func() error { return mysql.Run(ctx, conn, sql) }); err != nil {
			return false, err
		}
	}
	return len(rows) == page, nil
}

func (l *keyLog) noteEntry(cs *changeSet, entry string) {
	switch kind, rest := entry[0], entry[1:]; kind {
	case 'k':
		cs.add(cs.keys, l.base.table.SourceKey().Parse(rest))
	case 's':
		l.scanDue = true
	default:
		number, key, _ := strings.Cut(rest, ":")
		i, _ := strconv.Atoi(number) // a trigger of ours has written it
		w := l.base.watches[i]
		cs.addLookup(lookup{watch: w, inSource: kind == 'n'}, rowkey.New("", w.columns).Parse(key))
	}
}

// confirm fails if the table has been truncated, or a trigger dropped.
func (l *keyLog) confirm(ctx context.Context) error {
	if err := l.base.checkStorage(ctx); err != nil {
		return err
	}
	present := map[syntax.Name][]string{}
	for _, t := range l.triggers {
		if present[t.table] == nil {
			names, err := l.base.db.TriggerNames(ctx, t.table)
			if err != nil {
				return err
			}
			present[t.table] = names
		}
		if !slices.Contains(present[t.table], t.name) {
			return shadow.ChangedMeanwhile(t.table, "instep's trigger "+t.name+" is gone")
		}
	}
	return nil
}
