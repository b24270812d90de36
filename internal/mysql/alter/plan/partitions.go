package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// The most that a statement may handle under a lock, and still count as brief.
const (
	smallRows  = 10_000
	smallBytes = 4 << 20
)

// reorganized returns the partitions that a REORGANIZE PARTITION names.
func reorganized(a *syntax.Alter) (names []string) {
	clause, _ := a.Find(syntax.MovePartitions)
	into := clause.Tokens.Find("INTO")
	if !clause.Tokens.HasPrefix("REORGANIZE") || into < 0 {
		return nil
	}
	for _, item := range clause.Tokens[2:into].Skip("NO_WRITE_TO_BINLOG").Skip("LOCAL").List() {
		names = append(names, item.At(0).Value())
	}
	return names
}

// chooseForPartitions has the server reorganize small partitions itself, which copies no other.
func (p *planner) chooseForPartitions(ctx context.Context, a *syntax.Alter, r *Rehearsal) error {
	names := reorganized(a)
	asked, _ := a.Find(syntax.Algorithm)
	if names == nil || p.failed.Cheap || asked.Name == "COPY" { // with which the server copies them all
		return nil
	}
	small, known, err := smallPartitions(ctx, p.db, a.Table, names)
	// A partition that an earlier statement makes is small, unless that statement had rows to move.
	if small && (known || !slices.Contains(p.repartitioned, a.Table)) {
		r.choose(migrate.AsWritten, "it copies only the partitions that it names, and they are small")
		r.partitions = names
	}
	return err
}

// smallPartitions reports whether those of the partitions that exist are small together, and whether all exist.
func smallPartitions(ctx context.Context, db *mysql.DB, table syntax.Name, names []string) (small, known bool, err error) {
	rows, err := db.Query(ctx, "SELECT /*+ SET_VAR(information_schema_stats_expiry = 0) */ partition_name, SUM(data_length) "+
		"FROM information_schema.partitions WHERE table_schema = "+syntax.Literal(table.Schema)+
		" AND table_name = "+syntax.Literal(table.Name)+" GROUP BY partition_name")
	if err != nil {
		return false, false, err
	}
	var existing []string
	var bytes int64
	for _, row := range rows {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, row.Text(0)) }) {
			existing = append(existing, row.Text(0))
			bytes += row.Int(1)
		}
	}
	if existing == nil {
		return true, false, nil
	}
	// The statistics may be old, so the rows are counted.
	count, err := mysql.QueryRow(ctx, db, fmt.Sprintf("SELECT COUNT(*) FROM (SELECT 1 FROM %s PARTITION (%s) LIMIT %d) AS counted",
		table.SQL(), syntax.Idents(existing), smallRows+1))
	if err != nil {
		return false, false, err
	}
	return count.Int(0) == 0 || count.Int(0) <= smallRows && bytes <= smallBytes, len(existing) == len(names), nil
}

// Outgrown reports whether the method was chosen for a table or partitions with few rows, and they now have more.
func (r *Rehearsal) Outgrown(ctx context.Context, db *mysql.DB) (bool, error) {
	table := r.Unit.Alter.Table
	switch {
	case r.empty:
		return db.HasRows(ctx, table, "TRUE")
	case r.partitions != nil:
		small, _, err := smallPartitions(ctx, db, table, r.partitions)
		return !small, err
	}
	return false, nil
}
