package catalog

import (
	"context"
	_ "embed"
	"slices"
	"strings"

	"instep/internal/postgres"
)

//go:embed sql/definition.sql
var definitionSQL string

// Kind says when in a rebuild an item is made.
type Kind string

// The kinds that are told apart.
const (
	Check             Kind = "check"
	Index             Kind = "index"
	ForeignKey        Kind = "foreign key"
	ForeignKeyComment Kind = "foreign key comment"
	// late items would act on the rows that are copied, or stay behind in the clone's schema.
	late Kind = "late"
)

// Item is a part of a table's definition that CREATE TABLE LIKE leaves out, such as an index or a trigger.
// It is a row of definition.sql. Fingerprint prints it, so its fields are a part of the journal's format.
type Item struct {
	Kind           Kind
	Name, Relation string
	// Make and Unmake are statements. Unmake may be empty.
	Make, Unmake string
	Valid        bool
	OID          int64
}

// OfForeignKey reports whether the item is a foreign key, or the comment on one.
func (it Item) OfForeignKey() bool { return it.Kind == ForeignKey || it.Kind == ForeignKeyComment }

// MadeAtSwap reports whether a shadow must lack the item until it takes the table's place.
func (it Item) MadeAtSwap() bool {
	return it.Kind == late || it.OfForeignKey() || it.Kind == Check && !it.Valid
}

// IsReplicaIdentity reports whether the item is the table's replica identity.
func (it Item) IsReplicaIdentity() bool {
	return it.Kind == late && it.Name == "replica identity" && it.Unmake == ""
}

// IsClustered reports whether the item is the index by which CLUSTER orders the table.
func (it Item) IsClustered() bool {
	return it.Kind == Index && strings.Contains(it.Make, "; ALTER TABLE "+it.Relation+" CLUSTER ON ")
}

// IsCarried reports whether the item is a trigger, a policy, row-level security or extended statistics.
// A shadow takes those from its table at the swap, as they are by then.
func (it Item) IsCarried() bool {
	return it.Kind == late && !it.IsReplicaIdentity() && !strings.HasPrefix(it.Make, "COMMENT ON CONSTRAINT ")
}

// ReadItems returns the items of a tree, in an order in which they can be made.
func ReadItems(ctx context.Context, q postgres.Querier, tree Tree) ([]Item, error) {
	return readItems(ctx, q, tree, nil)
}

// ReadItemsOfEach returns the items of some relations that are no partitions.
func ReadItemsOfEach(ctx context.Context, q postgres.Querier, relations []Relation) (items []Item, err error) {
	for _, r := range relations {
		own, err := ReadItems(ctx, q, Tree{r})
		if err != nil {
			return nil, err
		}
		items = append(items, own...)
	}
	return items, nil
}

// ReadItemsForClones is ReadItems with statements that name the tree's clones.
func ReadItemsForClones(ctx context.Context, q postgres.Querier, tree Tree, prefix string) ([]Item, error) {
	return readItems(ctx, q, tree, &prefix)
}

func readItems(ctx context.Context, q postgres.Querier, tree Tree, prefix *string) (items []Item, err error) {
	err = Qualified(ctx, q, func() error {
		for i, r := range tree {
			isPartition := i > 0
			own, err := postgres.Rows[Item](ctx, q, definitionSQL, r.OID, prefix, isPartition)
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
