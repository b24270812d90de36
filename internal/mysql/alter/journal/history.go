package journal

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// historyDefinition follows the table's name in its CREATE TABLE.
//
//go:embed history.sql
var historyDefinition string

// History is the record of a folder of migrations. It lies in the target's own database, and not in
// the journal's, so that it goes when that database is dropped.
type History struct {
	db      *mysql.DB
	journal *Journal // guards its writes
	schema  string
}

// History returns that of the target's database.
func (j *Journal) History() *History {
	return &History{db: j.db, journal: j, schema: j.db.Address.Schema()}
}

func (h *History) table() string { return syntax.Ident(h.schema) + ".instep_migrations" }

// Records implements migrate.History.
func (h *History) Records(ctx context.Context) ([]migrate.Record, error) {
	if h.schema == "" {
		return nil, errors.New("a folder of migrations needs a database for its history\n  name one in the target")
	}
	rows, err := h.db.Query(ctx, "SELECT format, version, name, checksum, state, salt, run FROM "+h.table())
	if mysql.Is(err, mysql.ErMissing...) {
		return nil, nil
	}
	records := make([]migrate.Record, len(rows))
	for i, row := range rows {
		records[i] = migrate.Record{
			Format:   int(row.Int(0)),
			Version:  migrate.Version(row.Text(1)),
			Name:     row.Text(2),
			Checksum: row.Text(3),
			State:    migrate.State(row.Text(4)),
			Salt:     row.Text(5),
			Run:      row.Text(6),
		}
	}
	return records, err
}

// Remember implements migrate.History.
func (h *History) Remember(ctx context.Context, records ...migrate.Record) error {
	// Each CREATE TABLE reaches the binary log, even if it does nothing.
	err := mysql.Run(ctx, h.db, "DO (SELECT 1 FROM "+h.table()+" LIMIT 0)")
	if mysql.Is(err, mysql.ErMissing...) {
		err = mysql.Run(ctx, h.db, "CREATE TABLE IF NOT EXISTS "+h.table()+" "+historyDefinition)
	}
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", h.table(), err)
	}
	var statements []string
	for _, r := range records {
		version, salt := syntax.Literal(string(r.Version)), syntax.Literal(r.Salt)
		values := fmt.Sprintf("format = %d, name = %s, checksum = %s, state = '%s', run = %s",
			r.Format, syntax.Literal(r.Name), syntax.Literal(r.Checksum), r.State, syntax.Literal(r.Run))
		statements = append(statements,
			fmt.Sprintf("INSERT INTO %s SET version = %s, salt = %s, %s ON DUPLICATE KEY UPDATE version = version",
				h.table(), version, salt, values),
			fmt.Sprintf("UPDATE %s SET %s WHERE version = %s AND salt = %s AND state = '%s'",
				h.table(), values, version, salt, migrate.Begun))
	}
	return h.journal.atomically(ctx, strings.Join(statements, "; "))
}

// OtherToolsTable implements migrate.History.
func (h *History) OtherToolsTable(ctx context.Context) (string, error) {
	for _, table := range migrate.OtherToolsTables {
		rows, err := h.db.Query(ctx, "SELECT 1 FROM "+syntax.Ident(h.schema)+"."+table+" LIMIT 1")
		if len(rows) > 0 {
			return table, nil
		}
		if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return "", err
		}
	}
	return "", nil
}
