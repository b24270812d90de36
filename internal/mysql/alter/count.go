package alter

import (
	"context"
	"strings"

	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// writeCounter reads the server's count of the rows that statements have written to tables, which
// includes those that sessions write with sql_log_bin off.
type writeCounter struct {
	db                  *mysql.DB
	sum, schema, object string // the query up to its last condition, and the columns that name a table
}

// countsAll says that performance_schema counts every session's writes to every user's table.
const countsAll = `SELECT @@performance_schema
  AND (SELECT enabled = 'YES' FROM performance_schema.setup_consumers WHERE name = 'global_instrumentation')
  AND (SELECT enabled = 'YES' FROM performance_schema.setup_instruments WHERE name = 'wait/io/table/sql/handler')
  AND (SELECT MIN(enabled = 'YES') AND MAX(object_schema = '%' AND object_name = '%') FROM performance_schema.setup_objects
    WHERE object_type = 'TABLE' AND object_schema NOT IN ('mysql', 'performance_schema', 'information_schema'))
  AND (SELECT MIN(enabled = 'YES') AND MAX(host = '%' AND user = '%') FROM performance_schema.setup_actors)
  AND (SELECT MIN(instrumented = 'YES') FROM performance_schema.threads WHERE type = 'FOREGROUND')
  AND EXISTS (SELECT 1 FROM performance_schema.table_io_waits_summary_by_table)`

// newWriteCounter returns nil if the server keeps no count, or the account may not read it.
func newWriteCounter(ctx context.Context, db *mysql.DB) (*writeCounter, error) {
	row, err := mysql.QueryRow(ctx, db, countsAll)
	switch {
	case err == nil && row.Bool(0):
		return &writeCounter{db, "SELECT SUM(count_write) FROM performance_schema.table_io_waits_summary_by_table WHERE object_type = 'TABLE'", "object_schema", "object_name"}, nil
	case err != nil && !mysql.IsRefusal(err):
		return nil, err
	}
	values, err := db.Variables(ctx, "userstat")
	if err != nil || values["userstat"] != "ON" {
		return nil, err
	}
	return &writeCounter{db, "SELECT SUM(rows_changed) FROM information_schema.table_statistics WHERE TRUE", "table_schema", "table_name"}, nil
}

func (w *writeCounter) read(ctx context.Context, tables []syntax.Name) (int64, error) {
	conditions := make([]string, len(tables))
	for i, table := range tables {
		conditions[i] = w.schema + " = " + syntax.Literal(table.Schema) + " AND " + w.object + " = " + syntax.Literal(table.Name)
	}
	row, err := mysql.QueryRow(ctx, w.db, w.sum+" AND ("+strings.Join(conditions, " OR ")+")")
	if err != nil {
		return 0, err
	}
	return row.Int(0), nil
}

// unlogged returns how many more writes the server has counted than the capture has read, to the
// table and to those that cascade to it. Only a change in it has a meaning.
func (c *binlogCapture) unlogged(ctx context.Context) (int64, error) {
	tables := []syntax.Name{c.name}
	for name := range c.watched {
		tables = append(tables, name)
	}
	counted, err := c.counter.read(ctx, tables)
	return counted - c.rowsRead.Load(), err
}

// tallier implements keyreplay.Log and keyreplay.Counter.
type tallier struct{ crew *crew }

func (t tallier) Counter() keyreplay.Counter {
	if t.crew.counter == nil {
		return nil
	}
	return t
}

func (t tallier) Locked(ctx context.Context, work func(keyreplay.Session) error) error {
	return t.crew.locked(ctx, func(s sessions) error { return work(s) })
}

func (t tallier) Tally(ctx context.Context, locked keyreplay.Session) (keyreplay.Tally, error) {
	ss := locked.(sessions)
	if ss[0].lapsed {
		return 0, t.crew.tooSlow()
	}
	tally := keyreplay.Balanced
	for _, s := range ss {
		c, ok := s.capture.(*binlogCapture)
		if !ok {
			continue
		}
		now, err := c.unlogged(ctx)
		switch {
		case err != nil:
			return 0, err
		case c.tallied == nil:
			tally = keyreplay.FirstTally
		case *c.tallied != now:
			tally = keyreplay.Unbalanced
		}
		c.tallied = &now
	}
	return tally, nil
}
