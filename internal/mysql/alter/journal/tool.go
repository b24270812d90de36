package journal

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// toolServer implements history.ToolServer.
type toolServer struct {
	db      *mysql.DB
	journal *Journal
}

// ToolServer returns the access to the tables of other tools that share a folder's history.
func (j *Journal) ToolServer() history.ToolServer { return toolServer{j.db, j} }

func (toolServer) Dialect() history.Dialect   { return history.MySQL }
func (toolServer) Ident(name string) string   { return syntax.Ident(name) }
func (toolServer) Literal(text string) string { return syntax.Literal(text) }

// ClosingSQL must run at most once. After DDL each of its statements commits by itself, so the tool's entry comes first.
func (t toolServer) ClosingSQL(r history.Record, recordSQL, recordedSQL string) (string, error) {
	sql := recordSQL + "; " + t.journal.History().replaceSQL(r)
	if recordedSQL == "" {
		return sql, nil
	}
	return fmt.Sprintf("SET @instep_entered = (SELECT 1 UNION ALL (%s)); %s", recordedSQL, sql), nil
}

// CloseFileSQL continues a packet that takes the job to so many statements. If those are all of a folder's file,
// it enters the file in both histories.
func CloseFileSQL(job *migrate.Job, done int) (string, error) {
	sql, err := job.ClosingSQL(done)
	if sql == "" {
		return "", err
	}
	return "; " + sql, err
}

// ExplainClosing is for the error of a packet that has CloseFileSQL, and none of the user's statements.
func ExplainClosing(err error) error {
	if mysql.Is(err, erSubqueryRows) {
		return history.ErrAppliedMeanwhile
	}
	return err
}

func (t toolServer) Session(ctx context.Context, _ string) (history.ToolSession, error) {
	database := t.db.Address.Schema()
	if database == "" {
		return history.ToolSession{}, errNoDatabase
	}
	row, err := mysql.QueryRow(ctx, t.db, "SELECT SUBSTRING_INDEX(USER(), '@', 1)")
	if err != nil {
		return history.ToolSession{}, err
	}
	return history.ToolSession{Database: database, User: row.Text(0), Schema: database, Chosen: true, Found: database}, nil
}

func (t toolServer) HasSchema(ctx context.Context, name string) (bool, error) {
	rows, err := t.db.Query(ctx, "SELECT 1 FROM information_schema.schemata WHERE schema_name = "+syntax.Literal(name))
	return len(rows) > 0, err
}

func (t toolServer) Columns(ctx context.Context, table schema.Name) (columns []string, err error) {
	rows, err := t.db.Query(ctx, "SHOW COLUMNS FROM "+syntax.Ident(table.Schema)+"."+syntax.Ident(table.Table))
	if mysql.Is(err, mysql.ErMissing...) {
		return nil, nil
	}
	for _, row := range rows {
		columns = append(columns, strings.ToLower(row.Text(0)))
	}
	return columns, err
}

func (t toolServer) TablesWith(ctx context.Context, in string, columns []string) (tables []schema.Name, err error) {
	literals := make([]string, len(columns))
	for i, column := range columns {
		literals[i] = syntax.Literal(column)
	}
	rows, err := t.db.Query(ctx, fmt.Sprintf("SELECT table_name FROM information_schema.columns WHERE table_schema = %s "+
		"GROUP BY 1 HAVING COUNT(*) = %d AND MIN(column_name IN (%s)) ORDER BY 1", syntax.Literal(in), len(columns), strings.Join(literals, ", ")))
	for _, row := range rows {
		tables = append(tables, schema.Name{Schema: in, Table: row.Text(0)})
	}
	return tables, err
}

func (t toolServer) Query(ctx context.Context, sql string) ([][]string, error) {
	rows, err := t.db.Query(ctx, sql)
	texts := make([][]string, len(rows))
	for i, row := range rows {
		for column := range row.Len() {
			texts[i] = append(texts[i], row.Text(column))
		}
	}
	return texts, err
}

// TryLock takes the lock on the claim's own connection.
func (t toolServer) TryLock(ctx context.Context, lock history.ToolLock) (held bool, err error) {
	c := t.journal.claim
	c.turn.Lock()
	defer c.turn.Unlock()
	row, err := mysql.QueryRow(ctx, c.owner, fmt.Sprintf("SELECT IS_USED_LOCK(%s) <=> CONNECTION_ID() OR GET_LOCK(%[1]s, 0)", syntax.Literal(lock.Name)))
	return err == nil && row.Bool(0), err
}
