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

var (
	//go:embed sql/columns.sql
	columnsSQL string
	//go:embed sql/creation.sql
	creationSQL string
)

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
	// Default is its own, or else its domain's, or "".
	Default   string
	Identity  bool
	Collation string // quoted, or "" if the type has none
	// Unlimited is its type without the limit on length, if a cast would cut a longer value short, and
	// otherwise "". Limit is then that type's modifier, or -1 for an array.
	Unlimited string
	Limit     int32
}

// Logical is the column's type as a copy sees it.
func (c Column) Logical() schema.Type { return postgres.TypeOf(c.TypeOID, c.Modifier, false) }

// Definition is a table at one moment.
type Definition struct {
	Tree        Tree
	Columns     []Column
	Items       []Item
	Constraints []Constraint
}

// ReadDefinition reads a table. It must be called in a transaction.
func ReadDefinition(ctx context.Context, q postgres.Querier, oid uint32) (d Definition, err error) {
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
		if err != nil {
			return err
		}
		d.Constraints, err = postgres.Rows[Constraint](ctx, q, constraintsSQL, d.Tree.OIDs())
		return err
	})
	return d, err
}

// Gaps are the dropped columns of a tree.
type Gaps []string

// ReadGaps returns those that a tree has now.
func ReadGaps(ctx context.Context, q postgres.Querier, tree Tree) (Gaps, error) {
	return postgres.Texts(ctx, q, "SELECT attrelid || '.' || attnum FROM pg_catalog.pg_attribute WHERE attrelid = ANY ($1) AND attisdropped", tree.OIDs())
}

// ReadCreation returns the statements that make a tree's tables, with their columns but no items. Of the
// gaps in their columns' numbers, the earlier ones are closed. Copies know a shadow's columns by that numbering.
func ReadCreation(ctx context.Context, q postgres.Querier, tree Tree, earlier Gaps) (statements []string, err error) {
	err = Qualified(ctx, q, func() error {
		for _, r := range tree {
			own, err := postgres.Texts(ctx, q, creationSQL, r.OID, append([]string{}, earlier...))
			if err != nil {
				return err
			}
			statements = append(statements, own...)
		}
		return nil
	})
	return statements, err
}

// Named finds a column by its name.
func (d Definition) Named(name string) (Column, bool) {
	i := slices.IndexFunc(d.Columns, func(c Column) bool { return c.Name == name })
	if i < 0 {
		return Column{}, false
	}
	return d.Columns[i], true
}

// Has reports whether a relation is the table or one of its partitions.
func (d Definition) Has(oid uint32) bool { return slices.Contains(d.Tree.OIDs(), oid) }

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

// Removed returns the items that an earlier definition had, and this one lacks.
func (d Definition) Removed(before Definition) []Item {
	return slices.DeleteFunc(slices.Clone(before.Items), func(was Item) bool {
		return slices.ContainsFunc(d.Items, func(it Item) bool { return it.Kind == was.Kind && it.OID == was.OID })
	})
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
