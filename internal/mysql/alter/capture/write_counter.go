package capture

import (
	"context"
	_ "embed"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// writeCounter reads the server's count of the rows that statements have written to tables, which
// includes those that sessions write with sql_log_bin off.
type writeCounter struct {
	db                  *mysql.DB
	sum, schema, object string // the query up to its last condition, and the columns that name a table
}

// countsAllSQL says whether performance_schema counts every session's writes to every user's table.
//
//go:embed counts_all.sql
var countsAllSQL string

// newWriteCounter returns nil if the server keeps no count, or the account may not read it.
func newWriteCounter(ctx context.Context, db *mysql.DB) (*writeCounter, error) {
	row, err := mysql.QueryRow(ctx, db, countsAllSQL)
	switch {
	case err == nil && row.Bool(0):
		return &writeCounter{
			db:     db,
			sum:    "SELECT SUM(count_write) FROM performance_schema.table_io_waits_summary_by_table WHERE object_type = 'TABLE'",
			schema: "object_schema",
			object: "object_name",
		}, nil
	case err != nil && !mysql.IsRefusal(err):
		return nil, err
	}
	values, err := db.Variables(ctx, "userstat")
	if err != nil || values["userstat"] != "ON" {
		return nil, err
	}
	return &writeCounter{
		db:     db,
		sum:    "SELECT SUM(rows_changed) FROM information_schema.table_statistics WHERE TRUE",
		schema: "table_schema",
		object: "table_name",
	}, nil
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
