package sink

import (
	"context"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// ensureChanges makes the table of changes accept a generation's rows. It refuses if a user's
// materialized view reads a column that would get no more values.
func (s *Sink) ensureChanges(ctx context.Context, describe describer, from *schema.Table, g *contract.Generation, fill fills) error {
	t := g.Table
	for _, c := range t.Columns {
		if s.Log && slices.Contains([]string{opColumn, positionColumn, ordinalColumn, timeColumn, unknownColumn}, c.Name) {
			return contract.Faultf("a log has a column %s of its own; rename the table's, or list %s.%s in exclude_columns", c.Name, t.Name, c.Name)
		}
	}
	name, want := s.changesName(t.Name), label{Owner: s.Owner, Role: changesRole, Of: t.Name}
	o, err := describe(ctx, name)
	if err == nil {
		err = s.owns(o, want)
	}
	if err != nil {
		return err
	}
	if err := s.addUnknownColumn(ctx, o); err != nil {
		return err
	}
	definitions, names := newColumns(t, func(schema.ColumnID) bool { return false })
	stored, _ := o.storedNames(t) // none, if any is missing
	if len(o.columns) == len(names) && slices.Equal(stored, names) {
		return nil
	}
	var readers []reader
	if o.exists {
		readers, err = s.readers(ctx, name)
		if err != nil {
			return err
		}
	}
	// While it stores nothing and nothing reads it, it can have the source's present names.
	if !o.exists || !s.Log && len(readers) == 0 {
		create := "CREATE OR REPLACE TABLE "
		engine := "Null"
		partition := ""
		if s.Log {
			definitions += ", " + unknownColumn + " " + unknownType
			create, partition = "CREATE TABLE ", s.partitionKey(t.Name)
			engine = "ReplacingMergeTree ORDER BY (" + positionColumn + ", " + ordinalColumn + ", " + rowColumn + ")" + storage(partition)
		}
		return blamePartition(s.ddl(ctx, name, create+s.db.Table(name)+" ("+definitions+", "+opColumn+" "+opType+", "+positionColumn+" UInt64, "+
			ordinalColumn+" UInt64, "+timeColumn+" "+timeType+", "+rowColumn+" UInt128) ENGINE = "+engine+" "+comment(want)), partition)
	}
	end, err := s.endOfLog(ctx, name)
	if err != nil {
		return err
	}
	plan := planColumns(o, from, t, fill, end)
	for _, r := range readers {
		if err := s.checkReader(ctx, r, name, plan); err != nil {
			return err
		}
	}
	return s.alter(ctx, name, plan.clauses, mutationPatience)
}

// reader is a materialized view.
type reader struct{ database, name string }

func (s *Sink) readers(ctx context.Context, table string) ([]reader, error) {
	rows, err := s.db.Strings(ctx, "SELECT d, t FROM system.tables ARRAY JOIN dependencies_database AS d, dependencies_table AS t WHERE database = "+
		clickhouse.Literal(s.Address.Database)+" AND name = "+clickhouse.Literal(table))
	var readers []reader
	for _, row := range rows {
		readers = append(readers, reader{row[0], row[1]})
	}
	return readers, err
}

// checkReader fails if the view reads a column that would get no more values, or may store one
// that is widened in its old type, to which ClickHouse would cast without a word.
func (s *Sink) checkReader(ctx context.Context, r reader, table string, plan *columnPlan) error {
	unused := plan.unused()
	if len(unused)+len(plan.widened) == 0 {
		return nil
	}
	rows, err := s.db.Strings(ctx, "SELECT as_select, database, name, COLUMNS('^target_(database|table)$') FROM system.tables WHERE database = "+
		clickhouse.Literal(r.database)+" AND name = "+clickhouse.Literal(r.name))
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		return contract.Faultf("materialized view %s.%s reads %s, and the account may not see what it needs of it; grant SHOW TABLES on the view", r.database, r.name, table)
	}
	tree, err := s.db.Strings(ctx, "EXPLAIN AST "+rows[0][0])
	if err != nil {
		return err
	}
	for _, c := range unused {
		if reads(tree, c.name) {
			return contract.Faultf("materialized view %s.%s reads column %s of %s, which has been dropped, excluded or given another type; "+
				"drop the view, or change it to do without that column", r.database, r.name, c.name, table)
		}
	}
	target := rows[0][len(rows[0])-2:] // the view itself, on a server that does not say
	outputs, err := s.db.Strings(ctx, "SELECT name, type FROM system.columns WHERE database = "+clickhouse.Literal(target[0])+" AND table = "+clickhouse.Literal(target[1]))
	for _, c := range plan.widened {
		for _, output := range outputs {
			another := output[0] != c.name && slices.Contains(plan.after.names, output[0])
			if narrow := output[1] == typeName(c.Type, true) || output[1] == typeName(c.Type, false); narrow && !another && reads(tree, c.name) {
				return contract.Faultf("materialized view %s.%s reads column %s of %s, which has been widened, and stores %s as %s; widen that column of %s.%s, or drop the view",
					r.database, r.name, c.name, table, output[0], output[1], target[0], target[1])
			}
		}
	}
	return err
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
