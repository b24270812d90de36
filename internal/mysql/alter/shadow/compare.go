package shadow

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// The two tables are compared value by value, by a join inside the server. That costs no more
// than hashing both, and it names the rows that differ at once, which matters because under live
// writes most chunks hold a row that is waiting for its replay.

// scope gives the condition for the rows being compared, on any table that has their key.
type scope func(rowkey.Columns) string

// Compare counts the table's rows in r, and returns the keys on which the two sides differ.
func (s *Session) Compare(ctx context.Context, r rebuild.Range) (int64, []rebuild.Key, error) {
	rows, differing, err := s.compare(ctx, func(ks rowkey.Columns) string { return ks.Within(r) }, s.mapping.Fills)
	if mysql.IsRefusal(err) {
		// A row has just come that cannot be converted. Replaying its key will name it.
		differing, err = s.selectKeys(ctx, s.table.SourceKey(), s.table.fromSource("")+" WHERE "+s.table.SourceKey().Within(r))
	}
	return rows, differing, err
}

// Recompare returns those of the keys on which the two sides differ.
func (s *Session) Recompare(ctx context.Context, keys []rebuild.Key) ([]rebuild.Key, error) {
	_, differing, err := s.compare(ctx, func(ks rowkey.Columns) string { return ks.In(keys) }, s.mapping.Fills)
	if mysql.IsRefusal(err) {
		return keys, nil
	}
	return differing, err
}

// compare finds the keys that only one table has, or whose rows differ in one of the columns.
// Columns that the rebuild makes up have nothing to be compared with.
func (s *Session) compare(ctx context.Context, in scope, columns []spec.Fill) (rows int64, differing []rebuild.Key, err error) {
	var kept, converted []spec.Fill
	for _, f := range columns {
		switch {
		case f.Constant != "":
		// The catalog shows a label's character of four bytes as ?, so two such types may only look alike.
		case spec.KeepsValues(f.From, f.To) && !strings.Contains(f.To.Type, "?"):
			kept = append(kept, f)
		default:
			converted = append(converted, f)
		}
	}
	rows, differing, err = s.compareKept(ctx, in, kept)
	if err != nil {
		return 0, nil, err
	}
	keys, err := s.compareConverted(ctx, in, converted)
	if err != nil {
		return 0, nil, err
	}
	differing = append(differing, keys...)
	slices.Sort(differing)
	return rows, slices.Compact(differing), s.checkReferences(ctx, in(s.table.ShadowKey()))
}

// compareKept counts the table's rows, and finds those that one side lacks or that differ in columns whose values are kept.
func (s *Session) compareKept(ctx context.Context, in scope, columns []spec.Fill) (rows int64, differing []rebuild.Key, err error) {
	t := s.table
	equal := "TRUE"
	for _, f := range columns {
		equal += " AND " + spec.Same(column(t.Source(), f.From.Name), column(t.Name, f.To.Name), f.To)
	}
	source, lookup := t.SourceKey(), t.ShadowKey()
	missing := lookup[0].Ref + " IS NULL"
	countSource := "SELECT COUNT(*) FROM " + t.fromSource(t.sourceAlias()) + " WHERE " + in(rowkey.New(t.sourceAlias(), s.mapping.Key))
	countShadow := "SELECT COUNT(*) FROM " + t.fromShadow(t.shadowAlias()) + " WHERE " + in(source.On(t.shadowAlias(), s.mapping.LookupKey))
	// One statement, so that the counts and the join see one snapshot.
	result, err := s.conn.Query(ctx, "SELECT "+source.Expr()+", "+missing+", NULL FROM "+t.fromSource("")+
		" LEFT JOIN "+t.fromShadow("")+" ON "+source.Joins(lookup)+
		" WHERE "+in(source)+" AND ("+missing+" OR NOT ("+equal+"))"+
		" UNION ALL SELECT NULL, ("+countSource+"), ("+countShadow+")")
	if err != nil {
		return 0, nil, err
	}
	var onlyInShadow int64
	for _, row := range result {
		if row.IsNull(0) { // the two counts
			rows = row.Int(1)
			onlyInShadow += row.Int(2) - rows
			continue
		}
		differing = append(differing, source.Parse(row.Text(0)))
		onlyInShadow += row.Int(1) // a row that the shadow lacks hides one that only it has
	}
	if onlyInShadow <= 0 {
		return rows, differing, nil
	}
	extra, err := s.selectKeys(ctx, lookup, t.fromShadow("")+" LEFT JOIN "+t.fromSource("")+" ON "+source.Joins(lookup)+
		" WHERE "+in(lookup)+" AND "+source[0].Ref+" IS NULL")
	return rows, append(differing, extra...), err
}

// compareConverted has the server convert the table's values again, into a temporary table.
func (s *Session) compareConverted(ctx context.Context, in scope, columns []spec.Fill) ([]rebuild.Key, error) {
	if len(columns) == 0 {
		return nil, nil
	}
	keyNames := tempColumns("k", len(s.mapping.Key))
	names := tempColumns("c", len(columns))
	values := []string{s.table.SourceKey().List()}
	models := []string{s.table.SourceKey().Each(", ", func(i int, c rowkey.Column) string { return c.Ref + " AS " + keyNames[i] })}
	for i, f := range columns {
		models = append(models, column(s.table.Name, f.To.Name)+" AS "+names[i])
		values = append(values, s.table.Spec.Converted(column(s.table.Source(), f.From.Name), f.From, f.To))
	}
	table, err := s.emptyTemp(ctx, "converted_"+journal.Digest(models...), "(id BIGINT AUTO_INCREMENT PRIMARY KEY)",
		"SELECT "+strings.Join(models, ", ")+" FROM "+s.table.Source().SQL()+", "+s.table.Name.SQL()+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	err = mysql.Run(ctx, s.conn, "INSERT INTO "+table+" ("+syntax.Idents(slices.Concat(keyNames, names))+")"+
		" SELECT "+strings.Join(values, ", ")+
		" FROM "+s.table.fromSource("")+" WHERE "+in(s.table.SourceKey()))
	if err != nil {
		return nil, err
	}
	equal := make([]string, len(columns))
	for i, f := range columns {
		equal[i] = spec.Same(table+"."+names[i], column(s.table.Name, f.To.Name), f.To)
	}
	ks := s.table.SourceKey().On(table, keyNames)
	return s.selectKeys(ctx, ks, table+" STRAIGHT_JOIN "+s.table.fromShadow("")+" ON "+ks.Joins(s.table.ShadowKey())+
		" WHERE NOT ("+strings.Join(equal, " AND ")+")")
}
