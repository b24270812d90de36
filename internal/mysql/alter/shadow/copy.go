package shadow

import (
	"context"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Copy fills a range of the shadow that is empty. It returns the keys of the rows that it had to leave out.
func (s *Session) Copy(ctx context.Context, r rebuild.Range) (rows int64, parked []rebuild.Key, err error) {
	condition := s.table.SourceKey().Within(r)
	err = s.conn.Transact(ctx, func() error {
		number, err := s.nextNumbers(ctx)
		if err != nil {
			return err
		}
		rows, err = s.conn.Exec(ctx, s.insertSQL(condition, number))
		if err != nil {
			return err
		}
		keys := "SELECT " + s.table.SourceKey().List() + " FROM " + s.table.fromSource("") + " WHERE " + condition
		if err := s.checkConversion(ctx, keys); err != nil {
			return err
		}
		return s.checkReferences(ctx, s.table.ShadowKey().Within(r))
	})
	if !mysql.IsRefusal(err) {
		return rows, nil, err
	}
	// Replay tells a passing collision from a true one, and finds the row that cannot be stored.
	return s.replayRange(ctx, r)
}

// insertSQL copies the rows that meet the condition. The number fills a new AUTO_INCREMENT column.
func (s *Session) insertSQL(condition, number string) string {
	columns, values := s.table.InsertValues(s.table.Source().SQL())
	if s.mapping.Numbered != "" {
		columns = append(columns, s.mapping.Numbered)
		values = append(values, number)
	}
	return "INSERT INTO " + s.table.Name.SQL() + " (" + syntax.Idents(columns) + ") SELECT " + strings.Join(values, ", ") +
		" FROM " + s.table.fromSource("") + " WHERE " + condition
}

// nextNumbers numbers a chunk as ALTER TABLE would: in key order and without gaps.
func (s *Session) nextNumbers(ctx context.Context) (string, error) {
	if s.mapping.Numbered == "" {
		return "", nil
	}
	first := "@@auto_increment_offset"
	if s.table.Spec.Counter != "" {
		first = "GREATEST(1, " + s.table.Spec.Counter + ")"
	}
	next := "MAX(" + syntax.Ident(s.mapping.Numbered) + ") + @@auto_increment_increment"
	row, err := mysql.QueryRow(ctx, s.conn, "SELECT COALESCE("+next+", "+first+") FROM "+s.table.Name.SQL())
	if err != nil {
		return "", err
	}
	return row.Text(0) + " + (ROW_NUMBER() OVER (ORDER BY " + s.table.SourceKey().List() + ") - 1) * @@auto_increment_increment", nil
}

// Trim removes the shadow's rows in a range, in which chunks may have landed after the last checkpoint.
func (s *Session) Trim(ctx context.Context, r rebuild.Range) error {
	for {
		var deleted int64
		err := s.conn.Transact(ctx, func() (err error) {
			deleted, err = s.conn.Exec(ctx, "DELETE FROM "+s.table.Name.SQL()+" WHERE "+s.table.ShadowKey().Within(r)+" LIMIT 10000")
			return err
		})
		if err != nil || deleted == 0 {
			return err
		}
	}
}
