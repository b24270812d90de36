package online

import (
	"context"
	"iter"

	"instep/internal/migrate/rebuild"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/swap"
)

// session implements keyreplay.Session. It takes and gives the group's keys, and hands each table's Session its own.
type session struct {
	group    *shadow.Group
	captures *capture.Set
	tables   shadow.Sessions
}

func (s *session) Close() { s.tables.Conn().Close() }

func (s *session) Boundary(ctx context.Context, after rebuild.Key, n int) (rebuild.Key, error) {
	i, after := splitKey(after)
	if err := s.tables[i].Activate(ctx); err != nil {
		return "", err
	}
	key, err := s.tables[i].Boundary(ctx, after, n)
	switch {
	case err != nil:
		return "", err
	case key != "":
		return groupKey(i, key), nil
	case i+1 < len(s.tables):
		return groupKey(i+1, ""), nil
	}
	return "", nil
}

func (s *session) Copy(ctx context.Context, r rebuild.Range) (int64, []rebuild.Key, error) {
	return s.forRange(ctx, r, func(part tableRange) (int64, []rebuild.Key, error) { return s.tables[part.table].Copy(ctx, part.keys) })
}

func (s *session) Compare(ctx context.Context, r rebuild.Range) (int64, []rebuild.Key, error) {
	return s.forRange(ctx, r, func(part tableRange) (int64, []rebuild.Key, error) {
		return s.tables[part.table].Compare(ctx, part.keys)
	})
}

func (s *session) Replay(ctx context.Context, keys []rebuild.Key, r rebuild.Range) ([]rebuild.Key, error) {
	return s.forKeys(ctx, keys, r, func(part tableRange, own []rebuild.Key) ([]rebuild.Key, error) {
		return s.tables[part.table].Replay(ctx, own, part.keys)
	})
}

func (s *session) Recompare(ctx context.Context, keys []rebuild.Key) ([]rebuild.Key, error) {
	return s.forKeys(ctx, keys, rebuild.Range{}, func(part tableRange, own []rebuild.Key) ([]rebuild.Key, error) {
		return s.tables[part.table].Recompare(ctx, own)
	})
}

// rangeWork counts rows of one table, and gives keys of that table.
type rangeWork func(tableRange) (rows int64, keys []rebuild.Key, err error)

// forRange does work on each table's part of a range, and adds up the results.
func (s *session) forRange(ctx context.Context, r rebuild.Range, work rangeWork) (rows int64, keys []rebuild.Key, err error) {
	for _, part := range splitRange(r, len(s.tables)) {
		if err := s.tables[part.table].Activate(ctx); err != nil {
			return rows, keys, err
		}
		n, own, err := work(part)
		rows += n
		keys = append(keys, groupKeys(part.table, own)...)
		if err != nil {
			return rows, keys, err
		}
	}
	return rows, keys, nil
}

// keyWork takes and gives keys of one table.
type keyWork func(tableRange, []rebuild.Key) ([]rebuild.Key, error)

// forKeys does work on each table that has a part of the range, and any of the keys.
func (s *session) forKeys(ctx context.Context, keys []rebuild.Key, r rebuild.Range, work keyWork) ([]rebuild.Key, error) {
	_, found, err := s.forRange(ctx, r, func(part tableRange) (int64, []rebuild.Key, error) {
		own := keysOfTable(part.table, keys)
		if own == nil {
			return 0, nil, nil
		}
		found, err := work(part, own)
		return 0, found, err
	})
	return found, err
}

// keyBatches yields keys as keyreplay.Changes does.
type keyBatches = iter.Seq2[[]rebuild.Key, error]

func (s *session) Collect(ctx context.Context, thorough bool) (keyreplay.Changes, error) {
	var all keyreplay.Changes
	conn := s.tables.Conn()
	if conn.TimedOut() {
		return all, swap.TooSlow(s.group)
	}
	if err := s.captures.CheckReplication(ctx); err != nil {
		return all, err
	}
	changed := map[int]keyBatches{} // by table
	for i, t := range s.group.Tables {
		if err := conn.KeepDeadline(ctx); err != nil {
			return all, err
		}
		changes, err := s.captures.Of(t).Collect(ctx, s.tables[i], thorough)
		if err != nil {
			return all, err
		}
		all.More = all.More || changes.More
		if changes.Doubt != "" {
			all.Doubt = changes.Doubt
		}
		if changes.Keys != nil {
			changed[i] = changes.Keys
		}
	}
	if len(changed) > 0 {
		all.Keys = func(yield func([]rebuild.Key, error) bool) {
			if err := s.yieldKeys(ctx, changed, yield); err != nil {
				yield(nil, err)
			}
		}
	}
	return all, nil
}

// yieldKeys yields each table's batches as the group's keys, until it fails or yield has had enough.
func (s *session) yieldKeys(ctx context.Context, changed map[int]keyBatches, yield func([]rebuild.Key, error) bool) error {
	for i, batches := range changed {
		if err := s.tables[i].Activate(ctx); err != nil {
			return err
		}
		for keys, err := range batches {
			if err != nil {
				return err
			}
			if !yield(groupKeys(i, keys), nil) {
				return nil
			}
			// The replay of that batch may have activated another table.
			if err := s.tables[i].Activate(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
