package shadow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/spec"
)

// collision is a row that could not be inserted, and the shadow's row that was in its way.
type collision struct {
	key, blocker rebuild.Key
}

// insertAround runs an insert, leaving out the rows that collide. The server alone can name a
// blocker under the new types, prefixes and expressions, and this no-op update has it do so.
func (s *Session) insertAround(ctx context.Context, insert string) ([]collision, error) {
	written := slices.IndexFunc(s.mapping.Fills, func(f spec.Fill) bool { return f.From.Name == s.mapping.Key[0].Name })
	target := column(s.table.Name, s.mapping.Fills[max(written, 0)].To.Name)
	note := "@instep_collisions := CONCAT(@instep_collisions, " +
		s.table.SourceKey().Expr() + ", '|', " + s.table.ShadowKey().Expr() + ", ';')"
	err := mysql.Run(ctx, s.conn, "SET @instep_collisions = ''; "+insert+
		" ON DUPLICATE KEY UPDATE "+target+" = IF(("+note+") IS NULL, "+target+", "+target+")")
	if err != nil {
		return nil, err
	}
	row, err := mysql.QueryRow(ctx, s.conn, "SELECT @instep_collisions")
	if err != nil {
		return nil, err
	}
	if row.IsNull(0) {
		return nil, errors.New("the keys of colliding rows do not fit in max_allowed_packet")
	}
	var collisions []collision
	for pair := range strings.SplitSeq(row.Text(0), ";") {
		if key, blocker, ok := strings.Cut(pair, "|"); ok {
			collisions = append(collisions, collision{s.table.SourceKey().Parse(key), s.table.SourceKey().Parse(blocker)})
		}
	}
	return collisions, nil
}

// checkCollisions fails if a collision is a true duplicate, and otherwise returns the keys to park.
// It reads all the rows concerned afresh, in one statement and so in one snapshot.
func (s *Session) checkCollisions(ctx context.Context, collisions []collision) ([]rebuild.Key, error) {
	var keys []rebuild.Key
	for _, c := range collisions {
		keys = append(keys, c.key, c.blocker)
	}
	slices.Sort(keys)
	if len(keys) == 0 {
		return nil, nil
	}
	keys = slices.Compact(keys)
	return keys, s.conn.Transact(ctx, func() error {
		insert, err := s.deleteRows(ctx, keys, rebuild.Range{})
		if err != nil {
			return err
		}
		again, err := s.insertAround(ctx, insert)
		if err != nil {
			return err
		}
		for _, c := range again {
			if slices.Contains(keys, c.blocker) {
				if err := s.checkDuplicate(ctx, c); err != nil {
					return err
				}
			}
		}
		return errRollback
	})
}

// checkDuplicate has the server say which index and value two rows share, if they still do.
func (s *Session) checkDuplicate(ctx context.Context, c collision) error {
	insert, err := s.deleteRows(ctx, []rebuild.Key{c.blocker, c.key}, rebuild.Range{})
	if err != nil {
		return err
	}
	again, err := s.insertAround(ctx, insert)
	if err != nil || !slices.Contains(again, c) && !slices.Contains(again, collision{c.blocker, c.key}) {
		return err
	}
	err = mysql.Run(ctx, s.conn, s.insertSQL(s.table.SourceKey().Equals(c.key), "NULL"))
	if !mysql.Is(err, mysql.ErDuplicate) {
		return err
	}
	duplicate := fmt.Errorf("rows %s and %s of %s collide under the new definition: %s\n  remove the duplicates and run the same command again",
		s.table.Describe(ctx, c.blocker), s.table.Describe(ctx, c.key), s.table.Source(), s.explain(err))
	return mysql.Rewords(duplicate, err)
}
