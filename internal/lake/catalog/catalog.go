// Package catalog records which metadata file is each table's current one, in SQLite or Postgres.
//
// The tables iceberg_tables and iceberg_namespace_properties are laid out as Iceberg's JDBC catalog
// has them, under the catalog name instep. Those named instep_* hold the state of the copies, so that
// one transaction can move a copy's position and all of its tables.
package catalog

import (
	"context"
	"database/sql"
	"os"
)

// Name is the catalog's name, which other engines must be given.
const Name = "instep"

// Catalog is a connection to a catalog. It is safe for concurrent use.
type Catalog struct {
	db       *sql.DB
	readOnly bool
	root     string // the lake's URL, if the catalog does not lie in the lake
	// listTables names the tables that exist, in this server's dialect.
	listTables string
	// lock keeps two migrations apart.
	lock    string
	scratch string // a folder to remove on closing
}

// Close ends the connection.
func (c *Catalog) Close() {
	if c.db != nil {
		c.db.Close()
	}
	if c.scratch != "" {
		os.RemoveAll(c.scratch)
	}
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// query returns rows of text.
func query(ctx context.Context, q querier, text string, args ...any) (result [][]string, err error) {
	rows, err := q.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	for rows.Next() {
		row := make([]string, len(columns))
		into := make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		result = append(result, row)
	}
	return result, rows.Err()
}

func (c *Catalog) tables(ctx context.Context, q querier) (map[string]bool, error) {
	rows, err := query(ctx, q, c.listTables)
	names := map[string]bool{}
	for _, row := range rows {
		names[row[0]] = true
	}
	return names, err
}
