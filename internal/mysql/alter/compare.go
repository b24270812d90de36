package alter

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// The two tables are compared value by value, by a join inside the server. That costs no more
// than hashing both, and it names the rows that differ at once, which matters because under live
// writes most chunks hold a row that is waiting for its replay.

// scope gives the condition for the rows being compared, on any table that has their key.
type scope func(keyset) string

func (s *session) compareRange(ctx context.Context, r rebuild.Range) (int64, []rebuild.Key, error) {
	rows, differing, err := s.compare(ctx, func(ks keyset) string { return ks.within(r) }, s.fills)
	if mysql.IsRefusal(err) {
		// A row has just come that cannot be converted. Replaying its key will name it.
		differing, err = s.keys(ctx, s.sourceKey(), s.fromSource("")+" WHERE "+s.sourceKey().within(r))
	}
	return rows, differing, err
}

func (s *session) recompare(ctx context.Context, keys []rebuild.Key) ([]rebuild.Key, error) {
	_, differing, err := s.compare(ctx, func(ks keyset) string { return ks.in(keys) }, s.fills)
	if mysql.IsRefusal(err) {
		return keys, nil
	}
	return differing, err
}

// compare finds the keys that only one table has, or whose rows differ in one of the columns.
// Columns that the rebuild makes up have nothing to be compared with.
func (s *session) compare(ctx context.Context, in scope, columns []fill) (rows int64, differing []rebuild.Key, err error) {
	equal := "TRUE"
	var changed []fill
	for _, f := range columns {
		switch {
		case f.constant != "":
		// The catalog shows a label's character of four bytes as ?, so two such types may only look alike.
		case keepsValues(f.from, f.to) && !strings.Contains(f.to.Type, "?"):
			equal += " AND " + same(column(s.table(), f.from.Name), column(s.at, f.to.Name), f.to)
		default:
			changed = append(changed, f)
		}
	}
	source, address := s.sourceKey(), s.shadowKey()
	// One statement, so that the counts and the join see one snapshot.
	result, err := s.conn.Query(ctx, "SELECT "+source.expr()+", "+address[0].ref+" IS NULL, NULL FROM "+s.fromSource("")+
		" LEFT JOIN "+s.fromShadow("")+" ON "+source.joins(address)+
		" WHERE "+in(source)+" AND ("+address[0].ref+" IS NULL OR NOT ("+equal+"))"+
		" UNION ALL SELECT NULL, (SELECT COUNT(*) FROM "+s.fromSource(s.sourceAlias())+" WHERE "+in(newKeyset(s.sourceAlias(), s.key))+"),"+
		" (SELECT COUNT(*) FROM "+s.fromShadow(s.shadowAlias())+" WHERE "+in(source.on(s.shadowAlias(), s.address))+")")
	if err != nil {
		return 0, nil, err
	}
	var extra int64 // rows that only the shadow has
	for _, row := range result {
		if row.IsNull(0) {
			rows, extra = row.Int(1), extra+row.Int(2)-row.Int(1)
		} else {
			differing, extra = append(differing, source.parse(row.Text(0))), extra+row.Int(1)
		}
	}
	if extra > 0 {
		keys, err := s.keys(ctx, address, s.fromShadow("")+" LEFT JOIN "+s.fromSource("")+" ON "+source.joins(address)+
			" WHERE "+in(address)+" AND "+source[0].ref+" IS NULL")
		if err != nil {
			return 0, nil, err
		}
		differing = append(differing, keys...)
	}
	keys, err := s.compareConverted(ctx, in, changed)
	if err != nil {
		return 0, nil, err
	}
	differing = append(differing, keys...)
	slices.Sort(differing)
	return rows, slices.Compact(differing), s.checkReferences(ctx, in(address))
}

// compareConverted has the server convert the table's values again, into a temporary table.
func (s *session) compareConverted(ctx context.Context, in scope, columns []fill) ([]rebuild.Key, error) {
	if len(columns) == 0 {
		return nil, nil
	}
	keyNames, names := tempColumns("k", len(s.key)), tempColumns("c", len(columns))
	values := []string{s.sourceKey().list()}
	models := []string{s.sourceKey().each(", ", func(i int, c keyColumn) string { return c.ref + " AS " + keyNames[i] })}
	for i, f := range columns {
		models = append(models, column(s.at, f.to.Name)+" AS "+names[i])
		values = append(values, s.converted(column(s.table(), f.from.Name), f.from, f.to))
	}
	table, err := s.temp(ctx, "converted_"+digest(models...), "(id BIGINT AUTO_INCREMENT PRIMARY KEY)",
		"SELECT "+strings.Join(models, ", ")+" FROM "+s.table().SQL()+", "+s.at.SQL()+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	err = mysql.Run(ctx, s.conn, "INSERT INTO "+table+" ("+syntax.Idents(slices.Concat(keyNames, names))+") SELECT "+strings.Join(values, ", ")+
		" FROM "+s.fromSource("")+" WHERE "+in(s.sourceKey()))
	if err != nil {
		return nil, err
	}
	equal := make([]string, len(columns))
	for i, f := range columns {
		equal[i] = same(table+"."+names[i], column(s.at, f.to.Name), f.to)
	}
	ks := s.sourceKey().on(table, keyNames)
	return s.keys(ctx, ks, table+" STRAIGHT_JOIN "+s.fromShadow("")+" ON "+ks.joins(s.shadowKey())+" WHERE NOT ("+strings.Join(equal, " AND ")+")")
}
