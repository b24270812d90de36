package plan

import (
	"cmp"
	"context"
	_ "embed"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

var (
	//go:embed sql/hidden_effects.sql
	hiddenEffectsSQL string
	//go:embed sql/children.sql
	childrenSQL string
)

// dml is what a statement does to rows.
type dml struct {
	// bulk says that it takes as long as a table is large, and locksManyRows that writers wait for it even so.
	bulk, locksManyRows bool
	// isIndirect says that it changes rows by MERGE, through a view or the like, so that their number is not known.
	isIndirect bool
	// calls are those of a SELECT.
	calls rehearsal.Calls
	// obstacle says why a shadow cannot absorb it, once examined is set.
	// With isRefused that is the server's error.
	obstacle            string
	examined, isRefused bool
}

// dmlJudge tells brief DML from bulk DML, by the server's estimate.
type dmlJudge struct {
	rehearsal *rehearsal.Rehearsal
	tables    *tables
	// relations are by their written names, for as long as no DDL comes.
	relations map[string]rehearsal.Relation
	// wideViews are the script's own views over large tables, which the rehearsal lacks.
	wideViews []string
}

func newDMLJudge(r *rehearsal.Rehearsal, t *tables) *dmlJudge {
	return &dmlJudge{rehearsal: r, tables: t, relations: map[string]rehearsal.Relation{}}
}

func (j *dmlJudge) forgetNames() { clear(j.relations) }

func (j *dmlJudge) resolve(ctx context.Context, name *pg.RangeVar) (r rehearsal.Relation, live uint32, err error) {
	r, seen := j.relations[syntax.Written(name)]
	if !seen {
		r, err = j.rehearsal.Clones.Resolve(ctx, name)
		j.relations[syntax.Written(name)] = r
	}
	return r, j.rehearsal.Clones.Live(r), err
}

// judge takes a statement that alters no live table.
func (j *dmlJudge) judge(ctx context.Context, f *finding) error {
	st := f.statement
	n := st.Node
	switch {
	case n.GetViewStmt() != nil:
		wide, err := j.namesLargeTable(ctx, n)
		if wide {
			j.wideViews = append(j.wideViews, n.GetViewStmt().View.Relname)
		}
		return err
	case n.GetTruncateStmt() != nil:
		return j.truncate(ctx, f)
	case n.GetCreateStmt().GetPartbound() != nil:
		return j.addPartition(ctx, f)
	case n.GetRefreshMatViewStmt() != nil && !n.GetRefreshMatViewStmt().SkipData:
		f.dml.bulk = true
		return nil
	case st.Kind() != syntax.Data || st.RunsCode() || n.GetTransactionStmt() != nil || n.GetCreateTableAsStmt().GetInto().GetSkipData():
		return nil
	}
	if err := j.noteWrites(ctx, f); err != nil {
		return err
	}
	if insert := n.GetInsertStmt(); insert != nil && insert.WithClause == nil {
		if source := insert.SelectStmt.GetSelectStmt(); source == nil || source.ValuesLists != nil && !syntax.Mentions(st.Shown, "select") {
			f.dml.bulk = len(source.GetValuesLists()) > rehearsal.ManyRows
			return nil
		}
	}
	if syntax.MentionsCall(st.SQL, "setval") {
		f.objects = append(f.objects, rehearsal.Object{Kind: rehearsal.AlteredSequence, Name: &pg.RangeVar{Relname: "nextval"}})
	}
	if n.GetSelectStmt() != nil {
		var err error
		f.dml.calls, err = j.rehearsal.Calls(ctx, n)
		if err != nil {
			return err
		}
	}
	err := j.estimate(ctx, f)
	f.dml.locksManyRows = f.dml.locksManyRows || f.dml.bulk && f.dml.isIndirect
	return err
}

// addPartition takes a new partition, for whose rows the server searches the default one under its lock.
func (j *dmlJudge) addPartition(ctx context.Context, f *finding) error {
	_, parent, err := j.resolve(ctx, f.statement.Node.GetCreateStmt().InhRelations[0].GetRangeVar())
	if err != nil {
		return err
	}
	var byDefault uint32
	const sql = "SELECT coalesce((SELECT partdefid FROM pg_catalog.pg_partitioned_table WHERE partrelid = $1), 0)"
	if err := j.rehearsal.Conn.QueryRow(ctx, sql, parent).Scan(&byDefault); err != nil {
		return postgres.Explained(err)
	}
	large, err := j.tables.isLarge(ctx, byDefault)
	if large {
		f.markBlocking("the server searches the large default partition for rows that belong in the new one, and keeps it locked meanwhile")
	}
	return err
}

// truncate takes the tables that it names as small from here on.
func (j *dmlJudge) truncate(ctx context.Context, f *finding) error {
	truncate := f.statement.Node.GetTruncateStmt()
	for _, name := range truncate.Relations {
		_, live, err := j.resolve(ctx, name.GetRangeVar())
		if err != nil {
			return err
		}
		j.tables.sizes[live] = rehearsal.Size{}
		reached := []uint32{live}
		if truncate.Behavior == pg.DropBehavior_DROP_CASCADE {
			if err := j.rehearsal.Conn.QueryRow(ctx, childrenSQL, live).Scan(&reached); err != nil {
				return postgres.Explained(err)
			}
		}
		for _, table := range reached {
			j.tables.unfollowed[table] = f.statement.Origin
			j.tables.write(table, write{deletes: true})
		}
	}
	return nil
}

// noteWrites adds a statement to the histories of the tables that it writes.
func (j *dmlJudge) noteWrites(ctx context.Context, f *finding) error {
	n := f.statement.Node
	anything := write{inserts: true, deletes: true, assigned: []string{""}}
	writes := map[*pg.RangeVar]write{}
	switch insert := n.GetInsertStmt(); {
	case insert != nil:
		writes[insert.Relation] = write{inserts: true, assigned: targetNames(insert.GetOnConflictClause().GetTargetList())}
	case n.GetUpdateStmt() != nil:
		writes[n.GetUpdateStmt().Relation] = write{assigned: targetNames(n.GetUpdateStmt().TargetList)}
	case n.GetDeleteStmt() != nil:
		writes[n.GetDeleteStmt().Relation] = write{deletes: true}
	case n.GetMergeStmt() != nil:
		writes[n.GetMergeStmt().Relation] = anything
	case n.GetCopyStmt().GetIsFrom():
		writes[n.GetCopyStmt().Relation] = write{inserts: true}
		f.dml.bulk = n.GetCopyStmt().Filename != "" || f.statement.CopiedRows() > rehearsal.ManyRows
	}
	with := cmp.Or(n.GetInsertStmt().GetWithClause(), n.GetUpdateStmt().GetWithClause(), n.GetDeleteStmt().GetWithClause(), n.GetSelectStmt().GetWithClause())
	for _, expression := range with.GetCtes() {
		query := expression.GetCommonTableExpr().Ctequery
		if table := cmp.Or(query.GetInsertStmt().GetRelation(), query.GetUpdateStmt().GetRelation(), query.GetDeleteStmt().GetRelation()); table != nil {
			writes[table] = anything
		}
	}
	for name, w := range writes {
		relation, live, err := j.resolve(ctx, name)
		if err != nil {
			return err
		}
		f.dml.isIndirect = f.dml.isIndirect || (w.deletes || w.assigned != nil) && live != 0 && (name != f.statement.Modified() || !relation.HasRows())
		if live == 0 || !relation.HasRows() {
			continue
		}
		j.tables.write(live, w)
		if name == f.statement.Modified() {
			f.role = modifies
			f.table = live
			f.changed = w.assigned
			f.large, err = j.tables.isLarge(ctx, live)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func targetNames(targets []*pg.Node) (names []string) {
	for _, target := range targets {
		names = append(names, target.GetResTarget().GetName())
	}
	return names
}

func (j *dmlJudge) estimate(ctx context.Context, f *finding) error {
	n := f.statement.Node
	namesLarge, err := j.namesLargeTable(ctx, n)
	makesRows := n.GetInsertStmt() != nil || n.GetCreateTableAsStmt() != nil
	if err != nil || !namesLarge && !makesRows {
		return err
	}
	e, err := j.rehearsal.Estimate(ctx, f.statement)
	if err != nil {
		return err
	}
	if e == nil || j.readsChangedColumn(f.statement) { // it may be any number of rows
		f.dml.bulk = f.dml.bulk || namesLarge
		f.dml.locksManyRows = f.large
		return nil
	}
	f.dml.locksManyRows = f.large && e.Rows > rehearsal.ManyRows
	f.dml.bulk = f.dml.locksManyRows || makesRows && e.Rows > rehearsal.ManyRows
	for table, rows := range e.Read {
		large, err := j.tables.isLarge(ctx, table)
		if err != nil {
			return err
		}
		f.dml.bulk = f.dml.bulk || large && (rows < 0 || rows > rehearsal.ManyRows)
	}
	if f.role == modifies {
		f.step.Rows = e.Rows
	}
	return nil
}

// readsChangedColumn reports whether a name in DML means other values than in the live table, which the estimate is for.
func (j *dmlJudge) readsChangedColumn(st syntax.Statement) bool {
	names := syntax.Columns(st.Clone().AsQuery())
	for _, h := range j.tables.histories {
		if !syntax.Mentions(st.SQL, h.now.Tree.Root().Name) && !syntax.Mentions(st.SQL, h.live.Root().Name) {
			continue
		}
		for _, name := range names {
			was, _ := h.start.Named(name)
			now, _ := h.now.Named(name)
			if was.Number != now.Number || !h.are([]string{name}, intact, cast) {
				return true
			}
		}
	}
	return false
}

// namesLargeTable reports whether a statement names a large table, or a view that may read one.
func (j *dmlJudge) namesLargeTable(ctx context.Context, n *pg.Node) (bool, error) {
	for _, name := range syntax.Find[*pg.RangeVar](n) {
		if name == n.GetInsertStmt().GetRelation() || name == n.GetViewStmt().GetView() {
			continue
		}
		relation, live, err := j.resolve(ctx, name)
		if err != nil {
			return false, err
		}
		large := relation.Kind == "v" || slices.Contains(j.wideViews, name.Relname)
		if !large && live != 0 {
			large, err = j.tables.isLarge(ctx, live)
		}
		if err != nil || large {
			return large, err
		}
	}
	return false, nil
}

// findObstacle finds out whether a shadow can absorb an UPDATE or a DELETE.
func (j *dmlJudge) findObstacle(ctx context.Context, f *finding, onSubscriber bool) (err error) {
	if f.dml.examined {
		return nil
	}
	f.dml.examined = true
	f.dml.obstacle, err = j.rehearsal.RowObstacle(ctx, f.statement, f.table, onSubscriber)
	j.forgetNames()
	if err != nil && (postgres.Code(err) == "" || postgres.Passing(err)) {
		return err
	}
	if err != nil {
		f.dml.obstacle = err.Error()
		f.dml.isRefused = true
	}
	return nil
}

// reaches reports whether DML may read or write a live table.
func (j *dmlJudge) reaches(ctx context.Context, f *finding, table catalog.Tree) (bool, error) {
	n := f.statement.Node
	var named []uint32
	for _, name := range syntax.Find[*pg.RangeVar](n) {
		_, live, err := j.resolve(ctx, name)
		if err != nil {
			return false, err
		}
		if slices.Contains(table.OIDs(), live) || slices.Contains(j.wideViews, name.Relname) {
			return true, nil
		}
		named = append(named, live)
	}
	calls, err := j.rehearsal.Calls(ctx, n)
	if err != nil || calls.UsesRows != "" {
		return true, err
	}
	changed := []string{} // of the rows that are there
	switch {
	case len(syntax.Find[*pg.CommonTableExpr](n)) > 0, n.GetDeleteStmt() != nil, n.GetMergeStmt() != nil, n.GetTruncateStmt() != nil:
		changed = nil
	case n.GetUpdateStmt() != nil:
		changed = f.changed
	case n.GetInsertStmt() != nil:
		changed = append(changed, targetNames(n.GetInsertStmt().GetOnConflictClause().GetTargetList())...)
	}
	return postgres.Holds(ctx, j.rehearsal.Conn, hiddenEffectsSQL, named, table.OIDs(), changed)
}
