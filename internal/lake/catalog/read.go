package catalog

import (
	"context"
	"fmt"

	"instep/internal/schema"
)

// read is query, except that a catalog which has not been set up has no rows.
func (c *Catalog) read(ctx context.Context, text string, args ...any) ([][]string, error) {
	rows, err := query(ctx, c.db, text, args...)
	if err == nil {
		return rows, nil
	}
	format, _, formatErr := c.format(ctx, c.db)
	if formatErr == nil && format == 0 {
		return nil, nil
	}
	if formatErr == nil {
		rows, err = query(ctx, c.db, text, args...) // it may have been set up just now
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the catalog: %w", err)
	}
	return rows, nil
}

// Tables returns the location of each table's metadata.
func (c *Catalog) Tables(ctx context.Context) (map[schema.Name]string, error) {
	rows, err := c.read(ctx, "SELECT table_namespace, table_name, coalesce(metadata_location, '') "+
		"FROM iceberg_tables WHERE catalog_name = $1", Name)
	tables := map[schema.Name]string{}
	for _, row := range rows {
		tables[schema.Name{Schema: row[0], Table: row[1]}] = row[2]
	}
	return tables, err
}

// Table returns the location of a table's metadata, or "" if there is no such table.
func (c *Catalog) Table(ctx context.Context, name schema.Name) (string, error) {
	rows, err := c.read(ctx, "SELECT coalesce(metadata_location, '') FROM iceberg_tables"+whereTable, Name, name.Schema, name.Table)
	if len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}

const whereTable = " WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3"

func (c *Catalog) pairs(ctx context.Context, text string, args ...any) (map[string]string, error) {
	rows, err := c.read(ctx, text, args...)
	pairs := map[string]string{}
	for _, row := range rows {
		pairs[row[0]] = row[1]
	}
	return pairs, err
}

// Hidden returns the metadata's location for each of a copy's tables that readers do not see.
func (c *Catalog) Hidden(ctx context.Context, owner string) (map[string]string, error) {
	return c.pairs(ctx, "SELECT id, metadata_location FROM instep_hidden WHERE owner = $1", owner)
}

// Kind tells a copy's own records from those that other processes leave for it.
type Kind string

// The kinds.
const (
	Record  Kind = "record"
	Request Kind = "request"
)

// Records returns a copy's records of one kind.
func (c *Catalog) Records(ctx context.Context, owner string, kind Kind) (map[string]string, error) {
	return c.pairs(ctx, "SELECT name, value FROM instep_records WHERE owner = $1 AND kind = $2", owner, string(kind))
}

// Owners names the copies that have written to the lake.
func (c *Catalog) Owners(ctx context.Context) (owners []string, err error) {
	rows, err := c.read(ctx, "SELECT owner FROM instep_copies ORDER BY owner")
	for _, row := range rows {
		owners = append(owners, row[0])
	}
	return owners, err
}
