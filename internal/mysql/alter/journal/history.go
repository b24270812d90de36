package journal

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// historyDefinition follows the table's name in its CREATE TABLE.
//
//go:embed history.sql
var historyDefinition string

var errNoDatabase = errors.New("a folder of migrations needs a database for its history\n  name one in the target")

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

// Records implements history.Store.
func (h *History) Records(ctx context.Context) ([]history.Record, error) {
	if h.schema == "" {
		return nil, errNoDatabase
	}
	rows, err := h.db.Query(ctx, "SELECT format, version, name, checksum, state, salt, run FROM "+h.table())
	if mysql.Is(err, mysql.ErMissing...) {
		return nil, nil
	}
	records := make([]history.Record, len(rows))
	for i, row := range rows {
		records[i] = history.Record{
			Format:   int(row.Int(0)),
			Version:  history.Version(row.Text(1)),
			Name:     row.Text(2),
			Checksum: row.Text(3),
			State:    history.State(row.Text(4)),
			Salt:     row.Text(5),
			Run:      row.Text(6),
		}
	}
	return records, err
}

// Write implements history.Store.
func (h *History) Write(ctx context.Context, change history.Change) error {
	// Each CREATE TABLE reaches the binary log, even if it does nothing.
	err := mysql.Run(ctx, h.db, "DO (SELECT 1 FROM "+h.table()+" LIMIT 0)")
	if mysql.Is(err, mysql.ErMissing...) {
		err = mysql.Run(ctx, h.db, "CREATE TABLE IF NOT EXISTS "+h.table()+" "+historyDefinition)
	}
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", h.table(), err)
	}
	var statements []string
	for _, r := range change.Forget {
		statements = append(statements, h.ForgetSQL(r)+" AND salt = "+syntax.Literal(r.Salt))
	}
	for _, r := range change.Remember {
		insert := fmt.Sprintf("INSERT INTO %s SET version = %s, salt = %s, %s ON DUPLICATE KEY UPDATE version = version",
			h.table(), syntax.Literal(string(r.Version)), syntax.Literal(r.Salt), assignments(r))
		statements = append(statements, insert, h.replaceSQL(r))
	}
	return h.journal.atomically(ctx, strings.Join(append(statements, change.ToolSQL...), "; "))
}

// replaceSQL stores a record over the one that it replaces, if there is one.
func (h *History) replaceSQL(r history.Record) string {
	return fmt.Sprintf("UPDATE %s SET %s WHERE version = %s AND salt = %s AND (state = '%s' OR %t)",
		h.table(), assignments(r), syntax.Literal(string(r.Version)), syntax.Literal(r.Salt), history.Begun, r.State != history.Begun)
}

// assignments set the columns that may change.
func assignments(r history.Record) string {
	return fmt.Sprintf("format = %d, name = %s, checksum = %s, state = '%s', run = %s",
		r.Format, syntax.Literal(r.Name), syntax.Literal(r.Checksum), r.State, syntax.Literal(r.Run))
}

// Place implements history.Store.
func (h *History) Place() string { return "the table instep_migrations" }

// ForgetSQL implements history.Store.
func (h *History) ForgetSQL(r history.Record) string {
	return "DELETE FROM " + h.table() + " WHERE version = " + syntax.Literal(string(r.Version))
}

// OtherToolsTables implements history.Store.
func (h *History) OtherToolsTables(ctx context.Context) (found []schema.Name, err error) {
	for _, table := range migrate.OtherToolsTables {
		rows, err := h.db.Query(ctx, "SELECT 1 FROM "+syntax.Ident(h.schema)+"."+table+" LIMIT 1")
		if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return nil, err
		}
		if len(rows) > 0 {
			found = append(found, schema.Name{Schema: h.schema, Table: table})
		}
	}
	return found, nil
}
