package parse

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// backfill is a table that a statement has read, to write other columns or another table from it.
type backfill struct {
	at piece
	// table and columns are the names as they are now, and the others as the statement had them.
	table, firstTable     tableName
	columns, firstColumns []string
	// wholeRows says that it has read every column, and own that it has written to the table itself.
	wholeRows, own bool
}

// backfills are those of a transaction so far.
type backfills []*backfill

// follow takes the next statement, and says what harm the cuts before it would do, or "".
func (b *backfills) follow(p piece, made newTables) string {
	for _, fill := range *b {
		if lost := fill.lostBy(p.Statement); lost != "" && fill.at.commit != p.commit {
			return fmt.Sprintf("lose what the application writes to %s between the backfill at %s and here", lost, fill.at.Origin)
		}
		for i, column := range fill.columns {
			fill.columns[i] = columnAfter(fill.table, column, p.Statement)
		}
		fill.table = fill.table.after(p.Statement)
	}
	for _, fill := range backfillsOf(p) {
		// An earlier one of the same columns would be refused first, and a file may have thousands.
		same := func(old *backfill) bool {
			return old.table == fill.table && slices.Equal(old.columns, fill.columns) && old.wholeRows == fill.wholeRows && old.own == fill.own
		}
		if !made.has(fill.table) && !slices.ContainsFunc(*b, same) {
			*b = append(*b, fill)
		}
	}
	return ""
}

// lostBy names what a statement drops or replaces of the backfill's source, or returns "".
func (f *backfill) lostBy(st syntax.Statement) string {
	if !f.own && (f.emptiedBy(st) || f.table != f.firstTable && takesName(st, f.firstTable)) {
		return "table " + f.firstTable.name
	}
	if !f.table.is(nameOf(st.Altered())) {
		return ""
	}
	for _, c := range st.Commands() {
		if c.Subtype == pg.AlterTableType_AT_DropColumn && (f.wholeRows || slices.Contains(f.columns, c.Name)) {
			return "column " + c.Name + " of " + f.table.name
		}
	}
	// The server gives a column a name only once it is free.
	rename := st.Node.GetRenameStmt()
	i := slices.Index(f.firstColumns, rename.GetNewname())
	if rename.GetRenameType() == pg.ObjectType_OBJECT_COLUMN && i >= 0 && f.columns[i] != rename.Newname && f.columns[i] != rename.Subname {
		return "column " + rename.Newname + " of " + f.table.name
	}
	return ""
}

func (f *backfill) emptiedBy(st syntax.Statement) bool {
	var emptied []*pg.RangeVar
	if st.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_TABLE {
		emptied = st.Dropped()
	}
	for _, truncated := range st.Node.GetTruncateStmt().GetRelations() {
		emptied = append(emptied, truncated.GetRangeVar())
	}
	return slices.ContainsFunc(emptied, func(r *pg.RangeVar) bool { return f.table.is(nameOf(r)) })
}

// takesName reports whether a statement gives a table or a view the name.
func takesName(st syntax.Statement, name tableName) bool {
	rename := st.Node.GetRenameStmt()
	return rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE && rename.Newname == name.name ||
		st.Node.GetAlterObjectSchemaStmt().GetRelation().GetRelname() == name.name ||
		nameOf(st.Node.GetViewStmt().GetView()).is(name)
}

// backfillsOf returns one for each table that a statement reads. Each gets all the columns that it names.
func backfillsOf(p piece) (fills []*backfill) {
	n := p.Node
	if p.Kind() != syntax.Data || n.GetInsertStmt() != nil && listsConstants(n.GetInsertStmt()) {
		return nil
	}
	written := writtenTables(n)
	if len(written) == 0 {
		return nil
	}
	columns := syntax.Columns(n)
	if update := n.GetUpdateStmt(); len(update.GetTargetList()) == 1 && len(syntax.Find[*pg.RangeVar](n)) == 1 {
		// What is computed from a column into itself is not lost with it.
		columns = slices.DeleteFunc(columns, func(c string) bool { return c == update.TargetList[0].GetResTarget().Name })
	}
	for _, table := range syntax.Find[*pg.RangeVar](n) {
		own := slices.Contains(written, table)
		if n.GetInsertStmt().GetRelation() == table {
			continue
		}
		isRow := func(c string) bool { return c == "" || c == table.Relname || c == table.GetAlias().GetAliasname() }
		fills = append(fills, &backfill{
			at:           p,
			table:        nameOf(table),
			firstTable:   nameOf(table),
			columns:      slices.Clone(columns),
			firstColumns: columns,
			wholeRows:    slices.ContainsFunc(columns, isRow),
			own:          own,
		})
	}
	return fills
}

// listsConstants is a quick test for the INSERTs of a dump.
func listsConstants(insert *pg.InsertStmt) bool {
	rows := insert.GetSelectStmt().GetSelectStmt().GetValuesLists()
	computes := func(row *pg.Node) bool {
		return slices.ContainsFunc(row.GetList().GetItems(), func(value *pg.Node) bool { return !syntax.IsConstant(value) })
	}
	return len(rows) > 0 && insert.WithClause == nil && !slices.ContainsFunc(rows, computes)
}

// writtenTables returns those in which a statement stores values.
func writtenTables(n *pg.Node) (written []*pg.RangeVar) {
	for _, update := range syntax.Find[*pg.UpdateStmt](n) {
		written = append(written, update.Relation)
	}
	for _, insert := range syntax.Find[*pg.InsertStmt](n) {
		written = append(written, insert.Relation)
	}
	for _, merge := range syntax.Find[*pg.MergeStmt](n) {
		written = append(written, merge.Relation)
	}
	for _, into := range syntax.Find[*pg.IntoClause](n) {
		written = append(written, into.Rel)
	}
	return written
}
