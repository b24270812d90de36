package catalog

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/schema"
)

//go:embed sql/columns.sql
var columnsSQL string

// Column is a row of columns.sql. Its number stays the same through an ALTER.
type Column struct {
	Number    int16
	Name      string
	Type      string
	TypeOID   uint32
	Modifier  int32
	NotNull   bool
	Generated bool
	// Defaulted says that a row which does not give it might not get NULL.
	Defaulted bool
}

// Logical is the column's type as a copy sees it.
func (c Column) Logical() schema.Type { return postgres.TypeOf(c.TypeOID, c.Modifier, false) }

// Definition is a table at one moment.
type Definition struct {
	Tree    Tree
	Columns []Column
	Items   []Item
}

// ReadDefinition reads the table with a quoted name. It must be called in a transaction.
func ReadDefinition(ctx context.Context, q postgres.Querier, name string) (d Definition, err error) {
	oid, err := OID(ctx, q, name)
	if err != nil {
		return d, err
	}
	d.Tree, err = ReadTree(ctx, q, oid, "")
	if err != nil {
		return d, err
	}
	d.Items, err = ReadItems(ctx, q, d.Tree)
	if err != nil {
		return d, err
	}
	err = Qualified(ctx, q, func() error {
		d.Columns, err = postgres.Rows[Column](ctx, q, columnsSQL, oid)
		return err
	})
	return d, err
}

// Column finds a column by its number.
func (d Definition) Column(number int16) (Column, bool) {
	i := slices.IndexFunc(d.Columns, func(c Column) bool { return c.Number == number })
	if i < 0 {
		return Column{}, false
	}
	return d.Columns[i], true
}

// Added returns the items of a kind that an earlier definition did not have.
func (d Definition) Added(before Definition, kind Kind) []Item {
	var added []Item
	for _, it := range d.Items {
		same := func(was Item) bool { return was.Kind == kind && was.OID == it.OID }
		if it.Kind == kind && !slices.ContainsFunc(before.Items, same) {
			added = append(added, it)
		}
	}
	return added
}

// Fingerprint changes if a table is redefined, truncated or rewritten. It is stored in the journal, so
// every release must compute the same one.
func Fingerprint(ctx context.Context, q postgres.Querier, oid uint32) (string, error) {
	tree, err := ReadTree(ctx, q, oid, "")
	if err != nil {
		return "", err
	}
	items, err := ReadItems(ctx, q, tree)
	if err != nil {
		return "", err
	}
	columns, err := postgres.Texts(ctx, q, `SELECT concat_ws(' ', attrelid, attname, atttypid, atttypmod, attcollation, attnotnull,
		  attstorage, attcompression, d.oid, col_description(attrelid, attnum))
		FROM pg_catalog.pg_attribute LEFT JOIN pg_catalog.pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
		WHERE attrelid = ANY ($1) AND attnum > 0 ORDER BY attrelid, attnum`, tree.OIDs())
	if err != nil {
		return "", err
	}
	var files []string
	for _, r := range tree {
		files = append(files, fmt.Sprint(r.OID, r.File, r.Make))
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, files, items, columns))), nil
}
