package shadow

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// A foreign key's action changes rows without logging them and without firing their triggers.
// The two searches in this file find such rows.

const (
	parentsPerQuery = 500
	pageRows        = 10_000
)

// Reference is the columns through which rows refer to a parent.
type Reference struct {
	// InSource says that Columns are the table's. Otherwise they are the shadow's.
	InSource      bool
	Columns       []string
	ParentColumns []mysql.Column
}

// Children yields, in pages, the keys of the rows that refer to any of the parent keys.
func (s *Session) Children(ctx context.Context, ref Reference, parents []rebuild.Key) iter.Seq2[[]rebuild.Key, error] {
	table := s.table.Name
	ks := s.table.ShadowKey()
	index := s.mapping.LookupIndex
	if ref.InSource {
		table = s.table.Source()
		ks = s.table.SourceKey()
		index = s.mapping.KeyIndex
	}
	refers := rowkey.New("", ref.ParentColumns).On(table.SQL(), ref.Columns)
	return func(yield func([]rebuild.Key, error) bool) {
		for batch := range slices.Chunk(parents, parentsPerQuery) {
			var rest rebuild.Range
			for {
				keys, err := s.selectKeys(ctx, ks, fmt.Sprintf("%s IGNORE INDEX FOR ORDER BY (%s) WHERE %s AND %s ORDER BY %s LIMIT %d",
					table.SQL(), syntax.Ident(index), refers.In(batch), ks.Within(rest), ks.List(), pageRows))
				// Read before the yield, since the caller may change the keys.
				more := len(keys) == pageRows
				if more {
					rest.After = keys[pageRows-1]
				}
				if !yield(keys, err) {
					return
				}
				if !more {
					break
				}
			}
		}
	}
}

// ScanForeignKeys compares the foreign key columns of all rows, and yields the keys of those that differ.
func (s *Session) ScanForeignKeys(ctx context.Context) iter.Seq2[[]rebuild.Key, error] {
	columns := slices.DeleteFunc(slices.Clone(s.mapping.Fills), func(f spec.Fill) bool {
		return !slices.ContainsFunc(s.table.Spec.Before.Parents, func(fk mysql.ForeignKey) bool {
			return spec.Overlap(fk.Columns, []string{f.From.Name})
		})
	})
	return func(yield func([]rebuild.Key, error) bool) {
		began := time.Now()
		s.conn.expect(s.table.lastScan) // the writers need not wait for what cannot finish in time
		defer func() { s.table.lastScan = time.Since(began) }()
		var after rebuild.Key
		for {
			through, keys, err := s.scanPage(ctx, after, columns)
			if !yield(keys, err) || through == "" {
				return
			}
			after = through
		}
	}
}

// scanPage compares the page of rows after a key.
// It returns where the page ends, or "" after the last, and the keys that differ.
func (s *Session) scanPage(ctx context.Context, after rebuild.Key, columns []spec.Fill) (rebuild.Key, []rebuild.Key, error) {
	if err := s.conn.KeepDeadline(ctx); err != nil {
		return "", nil, err
	}
	through, err := s.Boundary(ctx, after, min(pageRows, s.mapping.MaxChunkRows()))
	if err != nil {
		return "", nil, err
	}
	page := rebuild.Range{After: after, Through: through}
	_, keys, err := s.compare(ctx, func(ks rowkey.Columns) string { return ks.Within(page) }, columns)
	return through, keys, err
}
