package plan

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

var (
	//go:embed sql/obstacles.sql
	obstaclesSQL string
	//go:embed sql/orphans.sql
	orphansSQL string
)

// Rebuild is the recipe for a shadow: how it is filled from the table, and how it is completed. It is stored in the journal.
type Rebuild struct {
	// Tree is the live table. Its clones are the shadow.
	Tree catalog.Tree `json:"tree"`
	// Fingerprint is as catalog.Fingerprint gave it. It shows the changes that no row trigger sees.
	Fingerprint string `json:"fingerprint"`

	Key     []KeyColumn    `json:"key"`
	Columns []ShadowColumn `json:"columns"`
	// DroppedColumns are those of the table that the shadow lacks. It is never nil.
	DroppedColumns []string `json:"gone"`
	// Ordered says that the new key sorts as the old one does.
	Ordered bool `json:"ordered"`
	// Values is missing in format 1 of the journal.
	Values *rehearsal.ValueChange `json:"meaning,omitempty"`

	// Indexes are built on the shadow after the copy. Orphans are queries that must then find no row.
	Indexes []string `json:"indexes"`
	Orphans []string `json:"orphans,omitempty"`
	// At the swap Unlink is run before the old table goes, and Late after. Validate follows the swap.
	Unlink   []string `json:"unlink,omitempty"`
	Late     []string `json:"late,omitempty"`
	Validate []string `json:"validate,omitempty"`
}

// rebuildable are the clauses that mean the same on a shadow.
var rebuildable = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AlterColumnType,
	pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropNotNull,
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_SetExpression,
	pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_SetLogged, pg.AlterTableType_AT_SetAccessMethod,
	pg.AlterTableType_AT_SetStatistics, pg.AlterTableType_AT_SetStorage, pg.AlterTableType_AT_SetCompression,
	pg.AlterTableType_AT_SetRelOptions, pg.AlterTableType_AT_ResetRelOptions, pg.AlterTableType_AT_ReplicaIdentity,
}

func cannotRebuild(table catalog.Tree, why string) error {
	return fmt.Errorf("%s would have to be rebuilt, and cannot be: %s", table.Root(), why)
}

// DesignRebuild returns the recipe for a statement that has just been rehearsed, or says why its table cannot be rebuilt.
func DesignRebuild(ctx context.Context, r *rehearsal.Rehearsal, result *rehearsal.Result, node *topology.Node) (*Rebuild, error) {
	table := result.Table
	if err := checkRebuildable(ctx, r, table, result.Statement, node); err != nil {
		return nil, err
	}
	after, err := r.Clones.Definition(ctx, table)
	if err != nil {
		return nil, err
	}
	change := tableChange{statement: result.Statement, before: result.Before, after: after}
	recipe := &Rebuild{Tree: table, DroppedColumns: change.droppedColumns(), Values: change.values()}
	recipe.Columns, err = change.shadowColumns()
	if err != nil {
		return nil, err
	}
	recipe.Key, recipe.Ordered, err = chooseKey(ctx, r.Conn, table, change)
	if err != nil {
		return nil, err
	}
	recipe.Fingerprint, err = catalog.Fingerprint(ctx, r.Conn, table.Root().OID)
	if err != nil {
		return nil, err
	}
	liveItems, err := catalog.ReadItems(ctx, r.Conn, table)
	if err != nil {
		return nil, err
	}
	for _, it := range liveItems {
		if it.Kind == catalog.ForeignKey {
			recipe.Unlink = append(recipe.Unlink, it.Unmake)
		}
	}
	for _, it := range after.Items {
		if err := recipe.addItem(ctx, r, change, it); err != nil {
			return nil, err
		}
	}
	return recipe, nil
}

func checkRebuildable(ctx context.Context, r *rehearsal.Rehearsal, table catalog.Tree, st syntax.Statement, node *topology.Node) error {
	obstacles, err := catalog.QualifiedTexts(ctx, r.Conn, obstaclesSQL, table.OIDs(), r.Dropped(), postgres.CopyNames)
	if err != nil {
		return err
	}
	ofReplication, err := node.RebuildObstacle(ctx, table.OIDs())
	if err != nil {
		return err
	}
	cascades := slices.ContainsFunc(st.Commands(), func(c *pg.AlterTableCmd) bool { return c.Behavior == pg.DropBehavior_DROP_CASCADE })
	switch {
	case len(obstacles) > 0:
		return cannotRebuild(table, obstacles[0])
	case ofReplication != "":
		return cannotRebuild(table, ofReplication)
	case !st.Only(rebuildable...):
		return cannotRebuild(table, "the statement has a clause that is not about columns, constraints or storage; "+
			"give that a statement of its own")
	case cascades:
		return cannotRebuild(table, "CASCADE would reach objects that a shadow does not have; give that clause a statement of its own")
	}
	return nil
}

// addItem decides when the shadow gets an item of its clone. It keeps the valid checks throughout.
func (recipe *Rebuild) addItem(ctx context.Context, r *rehearsal.Rehearsal, change tableChange, it catalog.Item) error {
	live := r.Clones.WithLiveNames
	switch {
	case it.Kind == catalog.Index:
		recipe.Indexes = append(recipe.Indexes, it.Make)
	case it.Kind == catalog.ForeignKey && it.Valid:
		recipe.Late = append(recipe.Late, live(it.Make)+" NOT VALID")
		recipe.Validate = append(recipe.Validate, "ALTER TABLE "+live(it.Relation)+" VALIDATE CONSTRAINT "+postgres.Ident(it.Name))
		return recipe.addOrphanCheck(ctx, r, change, it)
	case it.MadeAtSwap():
		recipe.Late = append(recipe.Late, live(it.Make))
	}
	return nil
}

// addOrphanCheck has a foreign key checked before the swap, if the rows are not known to meet it.
func (recipe *Rebuild) addOrphanCheck(ctx context.Context, r *rehearsal.Rehearsal, change tableChange, key catalog.Item) error {
	var queryAndParent string
	var referring, referenced []string // those of its columns that are in the shadow
	err := catalog.Qualified(ctx, r.Conn, func() error {
		return r.Conn.QueryRow(ctx, orphansSQL, key.OID, change.after.Tree.OIDs()).Scan(&queryAndParent, &referring, &referenced)
	})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(referenced, change.converts) {
		return cannotRebuild(recipe.Tree, "USING changes values that foreign key "+key.Name+" refers to")
	}
	existed := slices.ContainsFunc(change.before.Items, func(was catalog.Item) bool { return was.Make == key.Make })
	if existed && !slices.ContainsFunc(referring, change.converts) {
		return nil
	}
	query, parent, _ := strings.Cut(queryAndParent, "\x01")
	if referenced == nil { // the parent is another table, whose clone is empty
		parent = r.Clones.WithLiveNames(parent)
	}
	recipe.Orphans = append(recipe.Orphans, strings.Replace(query, "@PARENT@", parent, 1))
	return nil
}
