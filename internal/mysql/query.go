package mysql

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
)

// Querier is a DB or a Conn.
type Querier interface {
	Exec(ctx context.Context, sql string) (int64, error)
	Query(ctx context.Context, sql string) ([]Row, error)
}

// Row is one row of a result.
type Row struct {
	columns []*sql.ColumnType
	values  []sql.NullString
}

// Len counts the columns.
func (r Row) Len() int { return len(r.values) }

// Text returns column i, or "" for NULL.
func (r Row) Text(i int) string { return r.values[i].String }

// Bytes returns column i, or nil for NULL.
func (r Row) Bytes(i int) []byte {
	if r.IsNull(i) {
		return nil
	}
	return []byte(r.Text(i))
}

// IsNull reports whether column i is NULL.
func (r Row) IsNull(i int) bool { return !r.values[i].Valid }

// Int returns column i as a number, or 0 for NULL.
func (r Row) Int(i int) int64 {
	n, _ := strconv.ParseInt(r.Text(i), 10, 64)
	return n
}

// Bool reports whether column i is a number other than 0.
func (r Row) Bool(i int) bool { return r.Int(i) != 0 }

// Type returns the name of column i's type.
func (r Row) Type(i int) string { return r.columns[i].DatabaseTypeName() }

// Index returns the position of the first column with one of the names, or -1.
func (r Row) Index(names ...string) int {
	return slices.IndexFunc(r.columns, func(c *sql.ColumnType) bool { return slices.Contains(names, c.Name()) })
}

// QueryRow runs a query that returns a row.
func QueryRow(ctx context.Context, q Querier, query string) (Row, error) {
	rows, err := q.Query(ctx, query)
	switch {
	case err != nil:
		return Row{}, err
	case len(rows) == 0:
		return Row{}, errors.New("the server returned no row for " + query)
	}
	return rows[0], nil
}

// Run runs statements whose row counts do not matter.
func Run(ctx context.Context, q Querier, sql string) error {
	_, err := q.Exec(ctx, sql)
	return err
}

type handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

type runner struct {
	db *DB
	on handle
}

func (r runner) Exec(ctx context.Context, query string) (int64, error) {
	r.db.log(query)
	result, err := r.on.ExecContext(ctx, query)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (r runner) Query(ctx context.Context, query string) ([]Row, error) {
	r.db.log(query)
	rows, err := r.on.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	var result []Row
	targets := make([]any, len(columns))
	for rows.Next() {
		row := Row{columns, make([]sql.NullString, len(columns))}
		for i := range targets {
			targets[i] = &row.values[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		result = append(result, row)
	}
	return result, rows.Err()
}
