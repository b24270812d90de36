package tool

import (
	"context"
	"fmt"
	"time"

	"instep/internal/migrate/history"
)

// Drizzle has a row for each file, with the time that its journal gives it. That time is the migration's ID.
// It runs the files whose times are later than that of every row.
var Drizzle = &Tool{
	Name:          "Drizzle",
	InTransaction: true,
	table:         "__drizzle_migrations",
	home:          "drizzle",
	columns:       []string{"hash", "created_at", "id"},
	create: func(t *table) string {
		return "CREATE TABLE " + t.quoted() + " (id serial PRIMARY KEY, hash text NOT NULL, created_at bigint)"
	},
	read: func(ctx context.Context, t *table, into *history.ToolHistory) error {
		rows, err := t.rows(ctx, "created_at, hash", "created_at, id")
		for _, row := range rows {
			if when, ok := history.ParseVersion(row[0]); ok {
				into.Entries[when] = history.ToolEntry{Checksum: row[1], Stamp: row[1]}
				into.Through = when
			}
		}
		return err
	},
	record: func(t *table, m history.Migration, _ time.Duration) string {
		return fmt.Sprintf("INSERT INTO %s (hash, created_at) VALUES (%s, %s)", t.quoted(), t.server.Literal(m.ToolChecksums[0]), m.ID)
	},
	recorded: func(t *table, m history.Migration) string {
		return fmt.Sprintf("SELECT 1 FROM %s WHERE created_at = %s", t.quoted(), m.ID)
	},
}
