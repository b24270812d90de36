package catalog

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
)

//go:embed sql/tree.sql
var treeSQL string

// Relation is a table or a partition. It is a row of tree.sql, and is stored in the journal.
type Relation struct {
	OID         uint32 `json:"oid"`
	Schema      string `json:"schema"`
	Name        string `json:"name"`
	CloneSchema string `json:"clone_schema"`
	Kind        string `json:"kind"` // as in pg_class
	File        uint32 `json:"file"`
	// Make creates its clone, with columns but no items.
	Make string `json:"-"`
}

func (r Relation) String() string { return r.Schema + "." + r.Name }

// Live is its quoted name.
func (r Relation) Live() string { return postgres.Ident(r.Schema, r.Name) }

// Clone is the quoted name of its clone.
func (r Relation) Clone() string { return r.CloneSchema + "." + postgres.Ident(r.Name) }

// Tree is a table and its partitions, parents first.
type Tree []Relation

// ReadTree reads a table and its partitions. The prefix begins the names of their clones' schemas.
func ReadTree(ctx context.Context, q postgres.Querier, oid uint32, prefix string) (tree Tree, err error) {
	err = Qualified(ctx, q, func() error {
		tree, err = postgres.Rows[Relation](ctx, q, treeSQL, oid, prefix)
		return err
	})
	return tree, err
}

// Root is the table itself.
func (t Tree) Root() Relation { return t[0] }

// OIDs are those of the table and its partitions.
func (t Tree) OIDs() []uint32 {
	oids := make([]uint32, len(t))
	for i, r := range t {
		oids[i] = r.OID
	}
	return oids
}

// Neighbours returns the other tables that a foreign key joins to the tree, in either direction.
func Neighbours(ctx context.Context, q postgres.Querier, tree Tree) ([]uint32, error) {
	const sql = `SELECT DISTINCT other FROM pg_catalog.pg_constraint, unnest(ARRAY[conrelid, confrelid]) other
		WHERE contype = 'f' AND conparentid = 0 AND (conrelid = ANY ($1) OR confrelid = ANY ($1)) AND other <> ALL ($1) ORDER BY 1`
	rows, _ := q.Query(ctx, sql, tree.OIDs()) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}
