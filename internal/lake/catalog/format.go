package catalog

import (
	"context"
	"fmt"
	"strconv"
)

// migrations[n] takes a catalog from format n to the next. Format 0 is a database that has at most
// the tables of another engine's JDBC catalog.
var migrations = [...][]string{{
	`CREATE TABLE IF NOT EXISTS iceberg_tables (
		catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
		metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
		PRIMARY KEY (catalog_name, table_namespace, table_name))`,
	`CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
		catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255), property_value VARCHAR(1000),
		PRIMARY KEY (catalog_name, namespace, property_key))`,
	`CREATE TABLE instep_lake (format INTEGER NOT NULL, root TEXT NOT NULL)`,
	`INSERT INTO instep_lake VALUES (0, '')`,
	`CREATE TABLE instep_copies (owner TEXT PRIMARY KEY, epoch BIGINT NOT NULL)`,
	`CREATE TABLE instep_records (owner TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (owner, name))`,
	`CREATE TABLE instep_hidden (owner TEXT NOT NULL, id TEXT NOT NULL, metadata_location TEXT NOT NULL, PRIMARY KEY (owner, id))`,
}}

// Format is the newest format of the catalog.
const Format = len(migrations)

// Refusal says why this binary must leave a catalog or a table alone. Trying again does not help.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// TooNew is the refusal of a format that a later release wrote.
func TooNew(what string, format, known int) Refusal {
	return Refusal(fmt.Sprintf("%s has format %d, and this instep knows up to %d\n"+
		"  nothing was changed; use a newer instep", what, format, known))
}

// format returns the catalog's format, and whether it holds Iceberg's tables.
func (c *Catalog) format(ctx context.Context, q querier) (format int, iceberg bool, err error) {
	tables, err := c.tables(ctx, q)
	if err != nil || !tables["instep_lake"] {
		return 0, tables["iceberg_tables"], err
	}
	rows, err := query(ctx, q, "SELECT format, root FROM instep_lake")
	if err != nil {
		return 0, true, err
	}
	if len(rows) != 1 {
		return 0, true, Refusal("the catalog is damaged: instep_lake must have one row")
	}
	format, err = strconv.Atoi(rows[0][0])
	switch {
	case format > Format:
		err = TooNew("the lake's catalog", format, Format)
	case rows[0][1] != c.root:
		err = Refusal(fmt.Sprintf("the catalog belongs to the lake at %s\n"+
			"  give each lake a database of its own, or a schema with ?search_path=", rows[0][1]))
	}
	return format, true, err
}

// Check refuses a catalog that this binary cannot use.
func (c *Catalog) Check(ctx context.Context) error {
	_, _, err := c.format(ctx, c.db)
	return err
}

// Migrate brings the catalog to the newest format, all or nothing. It returns the number of steps
// that an existing catalog took.
func (c *Catalog) Migrate(ctx context.Context) (steps int, err error) {
	if format, _, err := c.format(ctx, c.db); err != nil || format == Format {
		return 0, err
	}
	err = c.transaction(ctx, func(tx *Tx) error {
		if _, err := tx.exec(c.lock); err != nil {
			return err
		}
		format, existed, err := c.format(ctx, tx.tx)
		if err != nil {
			return err
		}
		for _, statements := range migrations[format:] {
			for _, statement := range statements {
				if _, err := tx.exec(statement); err != nil {
					return err
				}
			}
			if existed {
				steps++
			}
		}
		_, err = tx.exec("UPDATE instep_lake SET format = $1, root = $2", Format, c.root)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("cannot set up the catalog: %w", err)
	}
	return steps, nil
}
