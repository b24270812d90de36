package plan

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

var (
	//go:embed sql/obstacles.sql
	obstaclesSQL string
	//go:embed sql/materialized_views.sql
	materializedViewsSQL string
)

// rebuildable are the clauses that mean the same on a shadow.
var rebuildable = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AlterColumnType,
	pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropNotNull,
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_SetExpression,
	pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_SetLogged, pg.AlterTableType_AT_SetAccessMethod,
	pg.AlterTableType_AT_SetStatistics, pg.AlterTableType_AT_SetStorage, pg.AlterTableType_AT_SetCompression,
	pg.AlterTableType_AT_SetRelOptions, pg.AlterTableType_AT_ResetRelOptions, pg.AlterTableType_AT_ReplicaIdentity,
}

// absorbable are those, and the ones that --rebuild alone does not start a rebuild for.
var absorbable = slices.Concat(rebuildable, carriedClauses, []pg.AlterTableType{
	pg.AlterTableType_AT_ValidateConstraint, pg.AlterTableType_AT_AlterConstraint, pg.AlterTableType_AT_ClusterOn,
	pg.AlterTableType_AT_DropCluster, pg.AlterTableType_AT_SetOptions, pg.AlterTableType_AT_ResetOptions,
	pg.AlterTableType_AT_DropExpression,
})

// carriedPart returns what an absorbed statement leaves to be run as written.
func carriedPart(st syntax.Statement) ([]string, error) {
	rest := slices.DeleteFunc(st.Commands(), func(c *pg.AlterTableCmd) bool { return !slices.Contains(carriedClauses, c.Subtype) })
	if len(rest) == 0 {
		return nil, nil
	}
	sql, err := st.Alter(rest...)
	return []string{sql}, err
}

// shadowDesigner follows one table from the start of the transaction to the end of its span.
type shadowDesigner struct {
	rehearsal *rehearsal.Rehearsal
	node      *topology.Node
	tables    *tables
	setup     *setupWriter
	span      span
	history   *history
	size      rehearsal.Size
	prefix    string // of its own schemas
	keys      []uniqueKey
	transform *transform
	values    *valueTracker

	// atStart, gaps and baseline are of the clone when the span starts, and final when it ends.
	atStart, final catalog.Definition
	gaps           catalog.Gaps
	baseline       *rehearsal.Baseline

	// lastWrite is the last DML before the seal that may reach the table, if an object comes before that.
	lastWrite *finding

	recipe  Rebuild
	orphans []foreignKey
	changes []migrate.Change
}

// newShadowDesigner must be called before the transaction's first statement. The number is the shadow's own.
func (p *Planner) newShadowDesigner(ctx context.Context, tables *tables, setup *setupWriter, s span, number int) (d *shadowDesigner, err error) {
	r := p.Rehearsal
	if err := r.Clones.Complete(ctx, s.table); err != nil {
		return nil, err
	}
	d = &shadowDesigner{rehearsal: r, node: p.node, tables: tables, setup: setup, span: s, values: &valueTracker{}}
	d.prefix = fmt.Sprint(r.Clones.Prefix(), number, "_")
	d.history, err = tables.history(ctx, s.table)
	if err != nil {
		return nil, err
	}
	d.size, err = tables.size(ctx, s.table)
	if err != nil {
		return nil, err
	}
	d.keys, err = postgres.Rows[uniqueKey](ctx, r.Conn, uniqueKeysSQL, d.history.start.Tree.Root().OID)
	if err != nil {
		return nil, postgres.Explained(err)
	}
	d.recipe = Rebuild{Rows: d.size.Rows, Carries: true}
	d.recipe.Fingerprint, err = catalog.Fingerprint(ctx, r.Conn, d.history.root())
	if err != nil {
		return nil, err
	}
	d.transform, err = newTransform(ctx, setup, d.history, number)
	if err != nil || s.start > 0 {
		return d, err
	}
	return d, d.beginSpan(ctx)
}

func (d *shadowDesigner) beginSpan(ctx context.Context) (err error) {
	d.atStart, err = d.rehearsal.Clones.Definition(ctx, d.history.root())
	if err != nil {
		return err
	}
	d.gaps, err = catalog.ReadGaps(ctx, d.rehearsal.Conn, d.atStart.Tree)
	if err != nil {
		return err
	}
	d.baseline, err = d.rehearsal.Baseline(ctx, d.atStart, d.size.Rows)
	return err
}

// names are those that the table has from the start of the transaction to the end of its span.
func (d *shadowDesigner) names() (names []string) {
	for _, r := range slices.Concat(d.history.live, d.atStart.Tree, d.final.Tree) {
		names = append(names, r.Name)
	}
	return names
}

// releases reports whether the table needs an object of some name, and its shadow does not.
func (d *shadowDesigner) releases(name string) bool {
	needs := func(table catalog.Definition) bool {
		return slices.ContainsFunc(table.Items, func(it catalog.Item) bool { return !it.IsCarried() && syntax.Mentions(it.Make, name) }) ||
			slices.ContainsFunc(table.Columns, func(c catalog.Column) bool { return syntax.Mentions(c.Type+" "+c.Default, name) })
	}
	return needs(d.atStart) && !needs(d.final)
}

func (d *shadowDesigner) cannotRebuild(st syntax.Statement, why string) NotOnline {
	return notOnline(st, "%s would have to be rebuilt, and cannot be: %s", d.history.live.Root(), why)
}

// follow takes each statement of the transaction, once that has been rehearsed.
func (d *shadowDesigner) follow(ctx context.Context, f *finding, judge *dmlJudge, opts Options) (err error) {
	switch {
	case f.table != d.span.table || f.place > d.span.end:
	case f.statement.Node.GetClusterStmt() != nil:
		d.recipe.Clusters = true
	case f.role == modifies:
		if err := judge.findObstacle(ctx, f, opts.InStream); err != nil {
			return err
		}
		if f.dml.obstacle != "" {
			refusal := cutAfter(f.statement, "a later statement depends on its rows, and it cannot be done beforehand, because %s", f.dml.obstacle)
			refusal.MayPass = f.dml.isRefused
			return refusal
		}
		d.values.modify(f.statement)
		err = d.transform.modify(ctx, f.statement)
	case f.result != nil && f.result.Table.Root().OID == d.history.root():
		err = d.followAlter(ctx, f)
	}
	if err != nil || f.place != d.span.start-1 {
		return err
	}
	return d.beginSpan(ctx)
}

func (d *shadowDesigner) followAlter(ctx context.Context, f *finding) error {
	st, result := f.statement, f.result
	if f.place >= d.span.start {
		switch {
		case len(st.Commands()) > 0 && !st.Only(absorbable...):
			return d.cannotRebuild(st, "the statement has a clause that is not about columns, constraints or storage; give that a file of its own")
		case dropsOutside(result):
			return d.cannotRebuild(st, "CASCADE would reach objects that a shadow does not have; drop those by name first")
		}
		d.values.alter(result)
	}
	for _, key := range result.After.Constraints {
		if result.After.Has(key.Parent) && overlap(key.Referenced, convertedColumns(result)) {
			return d.cannotRebuild(st, "USING changes values that foreign key "+key.Name+" refers to")
		}
	}
	return d.transform.alter(ctx, result)
}

// checkUntouched refuses DML that runs in the commit while the table is neither the old one nor the new.
func (d *shadowDesigner) checkUntouched(ctx context.Context, f *finding, judge *dmlJudge) error {
	isEarly := f.place < d.span.seal
	if f.place > d.span.end || isEarly && !d.setup.hasObjects() {
		return nil
	}
	reaches, err := judge.reaches(ctx, f, d.history.live)
	if err != nil {
		return err
	}
	if isEarly {
		if reaches {
			d.lastWrite = f
		}
		return nil
	}
	for _, key := range d.history.now.Constraints { // those that the script has added too
		parent, _ := d.rehearsal.Clones.Origin(key.Parent)
		changesKeys := f.role == modifies && f.table == parent.OID && (f.changed == nil || overlap(f.changed, key.Referenced))
		reaches = reaches || changesKeys
	}
	if !reaches {
		return nil
	}
	return cutAfter(f.statement, "it may read or write %s halfway between two statements that one rebuild makes together", d.history.live.Root())
}

// complete writes the recipe, at the end of the span. It returns the statements that give the new table its
// foreign keys, and whatever else no row may be checked against during the copy.
func (d *shadowDesigner) complete(ctx context.Context, statements []syntax.Statement) (links []string, err error) {
	first := statements[d.span.start]
	d.final, err = d.rehearsal.Clones.Definition(ctx, d.history.root())
	if err != nil {
		return nil, err
	}
	if err := d.tables.checkFollowed(first, d.history); err != nil {
		return nil, err
	}
	if len(d.final.Tree) != len(d.history.live) {
		return nil, d.cannotRebuild(first, "the transaction drops it")
	}
	if err := d.findMaterializedViews(ctx, statements[:d.span.end+1]); err != nil {
		return nil, err
	}
	if err := d.checkRebuildable(ctx, first); err != nil {
		return nil, err
	}
	if err := d.chooseKey(first); err != nil {
		return nil, err
	}
	if err := d.transform.complete(ctx, first, d.final, &d.recipe); err != nil {
		return nil, err
	}
	d.recipe.Renames, d.recipe.DroppedColumns = alignColumns(d.atStart, d.final)
	d.recipe.RenamesBack, _ = alignColumns(d.final, d.history.start)
	dropsAny := slices.ContainsFunc(statements[d.span.start:], func(st syntax.Statement) bool { return st.Node.GetDropStmt() != nil })
	d.recipe.MayLinger = !dropsAny && slices.EqualFunc(d.atStart.Columns, d.final.Columns, func(a, b catalog.Column) bool { return a.Number == b.Number && a.Type == b.Type })
	if d.recipe.Clusters && (len(d.final.Tree) > 1 || !slices.ContainsFunc(d.final.Items, catalog.Item.IsClustered)) {
		return nil, d.cannotRebuild(first, "CLUSTER takes an index of a table that is not partitioned")
	}
	d.recipe.Values = d.values.change(d.final)
	d.changes, err = d.rehearsal.ChangesOfRebuild(ctx, d.baseline, d.recipe.Values)
	if err != nil {
		return nil, err
	}
	if err := d.writeCreation(ctx); err != nil {
		return nil, err
	}
	return d.links(ctx, first)
}

// materializedView is a row of materialized_views.sql.
type materializedView struct {
	OID            uint32
	Name, FullName string
	// SeesSomeRows says that row-level security applies to its owner.
	SeesSomeRows bool
}

// findMaterializedViews takes the statements up to the end of the span.
func (d *shadowDesigner) findMaterializedViews(ctx context.Context, statements []syntax.Statement) error {
	conn := d.rehearsal.Conn
	var views []materializedView
	err := catalog.Qualified(ctx, conn, func() (err error) {
		views, err = postgres.Rows[materializedView](ctx, conn, materializedViewsSQL, d.history.live.OIDs(), d.rehearsal.Dropped())
		return err
	})
	if err != nil {
		return err
	}
	for _, view := range views {
		if view.SeesSomeRows {
			return d.cannotRebuild(statements[d.span.start], "its row-level security applies to the owner of materialized view "+view.FullName)
		}
		for _, st := range statements {
			if slices.ContainsFunc(syntax.Find[*pg.RangeVar](st.Node), func(name *pg.RangeVar) bool { return name.Relname == view.Name }) {
				refusal := notOnline(st, "it names materialized view %s, which the rebuild of %s makes again", view.FullName, d.history.live.Root())
				refusal.WayOut = "move it after " + statements[d.span.end].Origin
				return refusal
			}
		}
		tree, err := catalog.ReadTree(ctx, conn, view.OID, ViewPrefix(d.setup.hidden))
		if err != nil {
			return err
		}
		tree[0].Make = ""
		d.recipe.MaterializedViews = append(d.recipe.MaterializedViews, tree...)
	}
	return nil
}

func (d *shadowDesigner) checkRebuildable(ctx context.Context, st syntax.Statement) error {
	tables := d.history.live.OIDs()
	obstacles, err := catalog.QualifiedTexts(ctx, d.rehearsal.Conn, obstaclesSQL, slices.Concat(tables, d.recipe.MaterializedViews.OIDs()), d.rehearsal.Dropped(), postgres.CopyNames)
	if err != nil {
		return err
	}
	if len(obstacles) > 0 {
		return d.cannotRebuild(st, obstacles[0])
	}
	ofReplication, err := d.node.RebuildObstacle(ctx, tables)
	if err != nil {
		return fmt.Errorf("%s: %w", st.Origin, err)
	}
	if ofReplication != "" {
		return d.cannotRebuild(st, ofReplication)
	}
	return nil
}

// chooseKey picks a unique key of the live table whose values the transaction keeps.
func (d *shadowDesigner) chooseKey(st syntax.Statement) error {
	for _, candidate := range d.keys {
		d.recipe.Key, d.recipe.Ordered = keptKey(d.history, d.final, candidate.Columns)
		d.recipe.Path = candidate.Schemas
		if d.recipe.Key != nil && d.transform.carries(candidate.Columns...) {
			return nil
		}
	}
	return d.cannotRebuild(st, "it has no primary key, or unique key on NOT NULL columns, whose values the change keeps")
}

// writeCreation has the set-up make the shadow like the clone, in schemas of its own and under the live table's names.
func (d *shadowDesigner) writeCreation(ctx context.Context) error {
	own := strings.NewReplacer(d.rehearsal.Clones.Prefix(), d.prefix).Replace
	statements, err := catalog.ReadCreation(ctx, d.rehearsal.Conn, d.final.Tree, d.gaps)
	if err != nil {
		return err
	}
	for _, it := range d.final.Items {
		if !it.MadeAtSwap() {
			statements = append(statements, it.Make)
		}
	}
	for _, clone := range d.final.Tree {
		live, _ := d.rehearsal.Clones.Origin(clone.OID)
		live.CloneSchema = own(clone.Schema)
		d.recipe.Tree = append(d.recipe.Tree, live)
		if !slices.Contains(d.recipe.Schemas, live.CloneSchema) {
			d.recipe.Schemas = append(d.recipe.Schemas, live.CloneSchema)
			d.setup.add("CREATE SCHEMA " + live.CloneSchema)
		}
		if clone.Name != live.Name {
			statements = append(statements, "ALTER TABLE "+clone.Live()+" RENAME TO "+postgres.Ident(live.Name))
		}
	}
	for _, sql := range statements {
		d.setup.add(own(sql))
	}
	return nil
}

func (d *shadowDesigner) links(ctx context.Context, first syntax.Statement) (links []string, err error) {
	live := d.rehearsal.Clones.WithLiveNames
	for _, it := range d.final.Items {
		at := slices.IndexFunc(d.final.Constraints, func(c catalog.Constraint) bool { return c.OID == it.OID })
		switch {
		case !it.MadeAtSwap() || it.IsCarried(), it.OfForeignKey() && (at < 0 || !d.final.Has(d.final.Constraints[at].Table)):
		case it.IsReplicaIdentity(): // a publication needs it at once
			d.recipe.Late = append(d.recipe.Late, live(it.Make))
		case it.Kind == catalog.ForeignKey && it.Valid:
			own, err := d.linkKey(ctx, first, d.final.Constraints[at], live(it.Make))
			if err != nil {
				return nil, err
			}
			links = append(links, own...)
		default:
			links = append(links, live(it.Make))
		}
	}
	return links, nil
}

// linkKey returns the statements that add a foreign key of the shadow's, and has its rows checked if they are not known to meet it.
func (d *shadowDesigner) linkKey(ctx context.Context, first syntax.Statement, c catalog.Constraint, add string) ([]string, error) {
	key, err := d.tables.foreignKey(ctx, c)
	if err != nil {
		return nil, err
	}
	switch d.tables.proofOf(key) {
	case known:
		return []string{add + " NOT VALID"}, nil
	case byOneRow:
		return []string{add + " NOT VALID", oneRowSQL(c, d.rehearsal.Clones.WithLiveNames)}, nil
	}
	refusal := d.tables.checkParentReadable(key, first)
	if refusal == nil && !key.parent.asItStands(c.Referenced) && !slices.Contains(d.setup.tables, key.parent.root()) {
		refusal = notOnline(first, "foreign key %s must be checked against rows that this transaction changes", c.Name)
	}
	switch {
	case refusal == nil:
		d.orphans = append(d.orphans, key)
		return []string{add + " NOT VALID"}, nil
	case d.size.Bytes <= rehearsal.SmallTable:
		return []string{add}, nil
	}
	return nil, refusal
}
