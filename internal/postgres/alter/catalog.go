package alter

import (
	"context"
	_ "embed"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
)

var (
	//go:embed sql/definition.sql
	definitionSQL string
	//go:embed sql/narrow.sql
	narrowSQL string
	//go:embed sql/privileges.sql
	privilegesSQL string
	//go:embed sql/tree.sql
	treeSQL string
)

// relation is a row of tree.sql.
type relation struct {
	OID         uint32 `json:"oid"`
	Schema      string `json:"schema"`
	Name        string `json:"name"`
	CloneSchema string `json:"clone_schema"`
	Kind        string `json:"kind"`
	File        uint32 `json:"file"`
	Make        string `json:"-"`
}

func (r relation) String() string { return r.Schema + "." + r.Name }
func (r relation) live() string   { return postgres.Ident(r.Schema, r.Name) }
func (r relation) clone() string  { return r.CloneSchema + "." + postgres.Ident(r.Name) }

// itemKind says when in a rebuild an item is made.
type itemKind string

const (
	checkItem          itemKind = "check"
	indexItem          itemKind = "index"
	foreignKeyItem     itemKind = "foreign key"
	foreignKeyNoteItem itemKind = "foreign key comment"
	lateItem           itemKind = "late" // at the swap: it would act on the copy's rows, or stay behind in the clone's schema
)

// item is a row of definition.sql.
type item struct {
	Kind           itemKind
	Name, Relation string
	Make, Unmake   string
	Valid          bool
	OID            int64
}

// qualified calls read while the server prints every name in full. It must be called in a transaction.
func qualified(ctx context.Context, q postgres.Querier, read func() error) error {
	var path string
	if err := q.QueryRow(ctx, "SELECT pg_catalog.current_setting('search_path')").Scan(&path); err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, q, "SET LOCAL search_path = pg_catalog, pg_temp"); err != nil {
		return err
	}
	if err := read(); err != nil {
		return postgres.Explained(err)
	}
	_, err := q.Exec(ctx, "SELECT set_config('search_path', $1, true)", path)
	return err
}

func readTree(ctx context.Context, q postgres.Querier, oid uint32, prefix string) (tree []relation, err error) {
	err = qualified(ctx, q, func() error {
		rows, _ := q.Query(ctx, treeSQL, oid, prefix) // CollectRows has the error
		tree, err = pgx.CollectRows(rows, pgx.RowToStructByPos[relation])
		return err
	})
	return tree, err
}

// readItems returns the items of a tree of relations, in an order in which they can be made. With a
// prefix they are for the clones.
func readItems(ctx context.Context, q postgres.Querier, tree []relation, prefix *string) (items []item, err error) {
	err = qualified(ctx, q, func() error {
		for i, r := range tree {
			rows, _ := q.Query(ctx, definitionSQL, r.OID, prefix, i > 0) // CollectRows has the error
			own, err := pgx.CollectRows(rows, pgx.RowToStructByPos[item])
			if err != nil {
				return err
			}
			for _, it := range own {
				if !slices.Contains(items, it) { // a key between two partitions is read twice
					items = append(items, it)
				}
			}
		}
		return nil
	})
	return items, err
}

func oidOf(ctx context.Context, q postgres.Querier, name string) (oid uint32, err error) {
	err = q.QueryRow(ctx, "SELECT coalesce(to_regclass($1)::oid, 0)", name).Scan(&oid)
	return oid, postgres.Explained(err)
}
