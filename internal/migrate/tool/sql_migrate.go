package tool

import (
	"context"
	"fmt"
	"time"

	"instep/internal/migrate/history"
)

// SQLMigrate has a row for each file's name.
var SQLMigrate = &Tool{
	Name:          "sql-migrate",
	InTransaction: true,
	table:         "gorp_migrations",
	columns:       []string{"id", "applied_at"},
	create: func(t *table) string {
		return "CREATE TABLE " + t.quoted() + t.either(
			" (id text PRIMARY KEY, applied_at timestamptz)",
			" (id varchar(255) PRIMARY KEY, applied_at datetime) ENGINE = InnoDB CHARACTER SET utf8")
	},
	read: func(ctx context.Context, t *table, into *history.ToolHistory) error {
		rows, err := t.rows(ctx, "id, applied_at", "id")
		for _, row := range rows {
			into.Entries[history.NamedID(row[0])] = history.ToolEntry{Stamp: row[1]}
		}
		return err
	},
	record: func(t *table, m history.Migration, _ time.Duration) string {
		now := t.either("pg_catalog.clock_timestamp()", "UTC_TIMESTAMP()")
		return fmt.Sprintf("INSERT INTO %s (id, applied_at) VALUES (%s, %s)", t.quoted(), t.server.Literal(m.File), now)
	},
	recorded: func(t *table, m history.Migration) string {
		return fmt.Sprintf("SELECT 1 FROM %s WHERE id = %s", t.quoted(), t.server.Literal(m.File))
	},
}
