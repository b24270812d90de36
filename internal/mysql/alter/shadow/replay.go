package shadow

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Replay brings the shadow's rows for the keys within r up to date, by deleting them and reading them
// from the table again. It returns the keys of the rows that it had to leave out, and of those in their way.
func (s *Session) Replay(ctx context.Context, keys []rebuild.Key, r rebuild.Range) (parked []rebuild.Key, err error) {
	if err := s.conn.KeepDeadline(ctx); err != nil {
		return nil, err
	}
	var collisions []collision
	err = s.conn.Transact(ctx, func() (err error) {
		collisions, err = s.rewrite(ctx, keys, r)
		return err
	})
	switch {
	case err == nil:
		return s.checkCollisions(ctx, collisions)
	case !mysql.IsRefusal(err) || mysql.Is(err, mysql.ErMissing...) || mysql.Is(err, mysql.ErDenied...):
		return nil, err
	case len(keys) == 1:
		return nil, s.badRow(ctx, keys[0], err)
	}
	// The server refuses one of the rows. Halving finds it.
	first, err := s.Replay(ctx, keys[:len(keys)/2], r)
	if err != nil {
		return nil, err
	}
	second, err := s.Replay(ctx, keys[len(keys)/2:], r)
	return append(first, second...), err
}

// rewrite is the transaction of a Replay.
func (s *Session) rewrite(ctx context.Context, keys []rebuild.Key, r rebuild.Range) (collisions []collision, err error) {
	insert, err := s.deleteRows(ctx, keys, r)
	if err != nil {
		return nil, err
	}
	err = mysql.Run(ctx, s.conn, insert)
	if mysql.Is(err, mysql.ErDuplicate) {
		collisions, err = s.insertAround(ctx, insert)
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkConversion(ctx, s.valuesOf(keys)); err != nil {
		return nil, err
	}
	lookup := s.table.ShadowKey()
	return collisions, s.checkReferences(ctx, lookup.In(keys)+" AND "+lookup.Within(r))
}

// replayRange fills a range in small batches of keys.
func (s *Session) replayRange(ctx context.Context, r rebuild.Range) (rows int64, parked []rebuild.Key, err error) {
	const batch = 500
	ks := s.table.SourceKey()
	for rest := r; ; {
		keys, err := s.selectKeys(ctx, ks, fmt.Sprintf("%s WHERE %s ORDER BY %s LIMIT %d",
			s.table.fromSource(""), ks.Within(rest), ks.List(), batch))
		if err != nil || len(keys) == 0 {
			return rows, parked, err
		}
		more, err := s.Replay(ctx, keys, rebuild.Range{})
		if err != nil {
			return 0, nil, err
		}
		rows += int64(len(keys))
		parked = append(parked, more...)
		rest.After = keys[len(keys)-1]
	}
}

// deleteRows deletes the keys' rows from the shadow, and returns the statement that puts them back.
func (s *Session) deleteRows(ctx context.Context, keys []rebuild.Key, r rebuild.Range) (insert string, err error) {
	condition := s.table.ShadowKey().In(keys) + " AND " + s.table.ShadowKey().Within(r)
	number, err := s.keptNumbers(ctx, condition)
	if err != nil {
		return "", err
	}
	err = mysql.Run(ctx, s.conn, "DELETE "+s.table.Name.SQL()+" FROM "+s.table.fromShadow("")+" WHERE "+condition)
	return s.insertSQL(s.table.SourceKey().In(keys)+" AND "+s.table.SourceKey().Within(r), number), err
}

// keptNumbers gives replayed rows the numbers that they had, and new rows NULL.
func (s *Session) keptNumbers(ctx context.Context, condition string) (string, error) {
	if s.mapping.Numbered == "" {
		return "", nil
	}
	rows, err := s.conn.Query(ctx, "SELECT "+s.table.ShadowKey().Expr()+", "+syntax.Ident(s.mapping.Numbered)+
		" FROM "+s.table.fromShadow("")+" WHERE "+condition)
	if err != nil || len(rows) == 0 {
		return "NULL", err
	}
	ks := s.table.SourceKey()
	sql := "CASE"
	for i, key := range ks.ParseRows(rows) {
		sql += " WHEN " + ks.Equals(key) + " THEN " + rows[i].Text(1)
	}
	return sql + " END", nil
}

// badRow explains why a row cannot be stored, unless the real cause is that the table has changed.
func (s *Session) badRow(ctx context.Context, key rebuild.Key, cause error) error {
	if err := s.table.CheckSource(ctx); err != nil {
		return err
	}
	misfit := fmt.Errorf("row %s of %s does not fit the new definition: %s\n  fix such rows and run the same command again",
		s.table.Describe(ctx, key), s.table.Source(), s.explain(cause))
	switch {
	case !mysql.Is(cause, erNullValue):
		return mysql.Rewords(misfit, cause)
	case s.table.Spec.Settings.MariaDB:
		return mysql.StandsFor(misfit, truncatedData)
	}
	return mysql.StandsFor(misfit, invalidNull)
}

// erNullValue is what an INSERT gets for a NULL in a column that takes none.
const erNullValue mysql.Code = 1048

// What an ALTER gets for a row that does not fit.
var (
	invalidNull   = mysql.Refusal{Code: 1138, State: "22004"}
	truncatedData = mysql.Refusal{Code: 1265, State: "01000"}
	missingParent = mysql.Refusal{Code: 1452, State: "23000"}
)

// explain gives a server's message about the shadow as if it were about the table.
func (s *Session) explain(err error) string {
	message, _, _ := strings.Cut(mysql.Message(err), " at row ")
	for _, check := range s.table.Spec.Renamed {
		message = strings.ReplaceAll(message, check.Temporary, check.Name)
	}
	// Nothing has been truncated, whatever the server's wording.
	replacer := strings.NewReplacer(s.table.Name.Name, s.table.Source().Name, "Data truncated for", "Data too long or invalid for")
	return replacer.Replace(message)
}
