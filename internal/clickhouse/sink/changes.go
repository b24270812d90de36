package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// changeTables keeps each table's table of changes. That is a log's storage. In a mirror it stores
// nothing, and only feeds users' materialized views.
type changeTables struct {
	db      *clickhouse.DB
	names   naming
	catalog *catalog
}

// ensure makes the table of changes accept a generation's rows. It refuses if a user's
// materialized view reads a column that would get no more values.
func (ct *changeTables) ensure(ctx context.Context, describe describer, from *schema.Table, g *contract.Generation, fill fills) error {
	t := g.Table
	for _, c := range t.Columns {
		if ct.names.log && slices.Contains([]string{opColumn, positionColumn, ordinalColumn, timeColumn, unknownColumn}, c.Name) {
			return contract.Faultf("a log has a column %s of its own; rename the table's, or list %s.%s in exclude_columns", c.Name, t.Name, c.Name)
		}
	}
	name := ct.names.changes(t.Name)
	want := label{Owner: ct.catalog.owner, Role: changesRole, Of: t.Name}
	o, err := describe(ctx, name)
	if err != nil {
		return err
	}
	if err := ct.catalog.checkOwner(o, want); err != nil {
		return err
	}
	if err := ct.addUnknownColumn(ctx, o); err != nil {
		return err
	}
	definitions, names := newColumns(t, func(schema.ColumnID) bool { return false })
	stored, _ := o.storedNames(t) // none, if any is missing
	if len(o.columns) == len(names) && slices.Equal(stored, names) {
		return nil
	}
	if !o.exists {
		return ct.create(ctx, name, definitions, want)
	}
	readers, err := ct.catalog.materializedViews(ctx, name)
	if err != nil {
		return err
	}
	// While it stores nothing and nothing reads it, it can have the source's present names.
	if !ct.names.log && len(readers) == 0 {
		return ct.create(ctx, name, definitions, want)
	}
	end, err := ct.endOfLog(ctx, name)
	if err != nil {
		return err
	}
	plan := planColumns(o, from, t, fill, end)
	for _, r := range readers {
		if err := ct.checkReader(ctx, r, name, plan); err != nil {
			return err
		}
	}
	return ct.catalog.alter(ctx, name, plan.clauses, mutationWait)
}

// create makes a table of changes. It replaces a mirror's, but never a log.
func (ct *changeTables) create(ctx context.Context, name, definitions string, l label) error {
	const ownColumns = opColumn + " " + opType + ", " + positionColumn + " UInt64, " + ordinalColumn + " UInt64, " +
		timeColumn + " " + timeType + ", " + rowColumn + " UInt128"
	verb := "CREATE OR REPLACE TABLE"
	engine := "Null"
	partition := ""
	if ct.names.log {
		verb = "CREATE TABLE"
		definitions += ", " + unknownColumn + " " + unknownType
		partition = ct.names.partitionKey(l.Of)
		engine = "ReplacingMergeTree ORDER BY (" + positionColumn + ", " + ordinalColumn + ", " + rowColumn + ")" + storageClauses(partition)
	}
	sql := fmt.Sprintf("%s %s (%s, %s) ENGINE = %s %s", verb, ct.db.Table(name), definitions, ownColumns, engine, comment(l))
	return classifyPartition(ct.catalog.ddl(ctx, name, sql), partition)
}

// checkReader fails if a materialized view reads a column that would get no more values, or may store one
// that is widened in its old type, to which ClickHouse would cast without a word.
func (ct *changeTables) checkReader(ctx context.Context, view clickhouse.Name, table string, plan *columnPlan) error {
	unused := plan.unused()
	if len(unused)+len(plan.widened) == 0 {
		return nil
	}
	rows, err := ct.db.Strings(ctx,
		"SELECT as_select, database, name, COLUMNS('^target_(database|table)$') FROM system.tables WHERE "+view.WhereTable())
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		return contract.Faultf("materialized view %s reads %s, and the account may not see what it needs of it; "+
			"grant SHOW TABLES on the view", view, table)
	}
	row := rows[0]
	tree, err := ct.db.Strings(ctx, "EXPLAIN AST "+row[0])
	if err != nil {
		return err
	}
	for _, c := range unused {
		if reads(tree, c.name) {
			return contract.Faultf("materialized view %s reads column %s of %s, which has been dropped, excluded or given another type; "+
				"drop the view, or change it to do without that column", view, c.name, table)
		}
	}
	target := clickhouse.Name{Database: row[len(row)-2], Table: row[len(row)-1]} // the view itself, on a server that does not say
	outputs, err := ct.db.Strings(ctx, "SELECT name, type FROM system.columns WHERE "+target.Where())
	if err != nil {
		return err
	}
	for _, c := range plan.widened {
		for _, output := range outputs {
			name, storedAs := output[0], output[1]
			another := name != c.name && slices.Contains(plan.after.names, name)
			narrow := storedAs == typeName(c.origin.Type, true) || storedAs == typeName(c.origin.Type, false)
			if narrow && !another && reads(tree, c.name) {
				return contract.Faultf("materialized view %s reads column %s of %s, which has been widened, and stores %s as %s; "+
					"widen that column of %s, or drop the view", view, c.name, table, name, storedAs, target)
			}
		}
	}
	return nil
}

// reads reports whether a query may read a column, by the lines of the server's EXPLAIN AST.
func reads(tree [][]string, column string) bool {
	for i, line := range tree {
		kind, name, _ := strings.Cut(strings.TrimLeft(line[0], " "), " ")
		name, _, _ = strings.Cut(name, " (alias ")
		counted := i >= 2 && strings.HasPrefix(strings.ToLower(strings.TrimLeft(tree[i-2][0], " ")), "function count ")
		if strings.HasSuffix(kind, "Asterisk") && !counted || strings.HasSuffix(kind, "Matcher") ||
			kind == "Identifier" && (name == column || strings.HasSuffix(name, "."+column) || strings.HasPrefix(name, column+".")) {
			return true
		}
	}
	return false
}
