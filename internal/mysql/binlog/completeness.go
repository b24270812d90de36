package binlog

import (
	"context"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
)

// Completeness looks for writes to some databases that would not reach the binary log.
func Completeness(ctx context.Context, db *mysql.DB, schemas []string, skipsReplicated bool) (check.Finding, error) {
	f := check.Finding{Name: "every write is logged"}
	row, err := status(ctx, db)
	if err != nil {
		return f, err
	}
	comma := func(r rune) bool { return r == ',' }
	only, ignored := strings.FieldsFunc(row.Text(2), comma), strings.FieldsFunc(row.Text(3), comma)
	for _, schema := range schemas {
		if slices.Contains(ignored, schema) || len(only) > 0 && !slices.Contains(only, schema) {
			f.Problem = "the binary log leaves out database " + schema
			f.Advice = "change binlog-do-db or binlog-ignore-db, and restart the server"
		}
	}
	if !skipsReplicated {
		return f, nil
	}
	channels, err := db.Channels(ctx)
	if len(channels) > 0 {
		f.Problem = "writes that this server replicates are not logged"
		f.Advice = "restart it with log_replica_updates"
	}
	return f, err
}
