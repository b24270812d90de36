package tool

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate/history"
)

// Dbmate has a row for each version, with the digits as the file's name has them. Rails's table is the same.
var Dbmate = &Tool{
	Name:          "dbmate",
	TableVariable: "DBMATE_MIGRATIONS_TABLE",
	InTransaction: true,
	table:         "schema_migrations",
	columns:       []string{"version"},
	// golang-migrate's table has the same name.
	fits: func(columns []string) bool {
		return slices.Contains(columns, "version") && !slices.Contains(columns, "dirty")
	},
	create: func(t *table) string {
		return fmt.Sprintf("CREATE TABLE %s (version %s PRIMARY KEY)", t.quoted(), t.either("varchar", "varchar(128)"))
	},
	read: func(ctx context.Context, t *table, into *history.ToolHistory) error {
		rows, err := t.rows(ctx, "version", "version")
		for _, row := range rows {
			if version, ok := history.ParseVersion(row[0]); ok {
				into.Entries[version] = history.ToolEntry{}
			}
		}
		return err
	},
	record: func(t *table, m history.Migration, _ time.Duration) string {
		return fmt.Sprintf("INSERT INTO %s (version) VALUES (%s)", t.quoted(), t.server.Literal(LeadingDigits(m.File)))
	},
	recorded: func(t *table, m history.Migration) string {
		return fmt.Sprintf("SELECT 1 FROM %s WHERE version = %s", t.quoted(), t.server.Literal(LeadingDigits(m.File)))
	},
}

// LeadingDigits returns the number with which a name begins, as it is written.
func LeadingDigits(name string) string {
	return strings.TrimSuffix(name, strings.TrimLeft(name, "0123456789"))
}
