package rebuild_test

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/migrate/rebuild/keyreplay"
)

// driver runs a rebuild of the table, from its checkpoint.
type driver func(ctx context.Context, job *migrate.Job, t *table, resumed bool) error

func byLoggedKeys(ctx context.Context, job *migrate.Job, t *table, _ bool) error {
	return rebuild.Run(ctx, job, logged{t}, t.checkpoint)
}

// byKeyReplay loses the changes from before its start, as a reader of the binary log does.
func byKeyReplay(log func(*table) keyreplay.Log) driver {
	return func(ctx context.Context, job *migrate.Job, t *table, resumed bool) error {
		t.do(func() { clear(t.changed) })
		return keyreplay.Run(ctx, job, keyed{t}, keyreplay.Start{From: t.checkpoint, Resumed: resumed, Log: log(t)})
	}
}

var drivers = map[string]driver{
	"logged keys":           byLoggedKeys,
	"triggers":              byKeyReplay(func(*table) keyreplay.Log { return nil }),
	"a log":                 byKeyReplay(func(*table) keyreplay.Log { return uncounted{} }),
	"a log and its counter": byKeyReplay(func(t *table) keyreplay.Log { return &counter{table: t} }),
}

// logged implements rebuild.LoggedShadow and rebuild.Session.
type logged struct{ *table }

func (l logged) Session(context.Context) (rebuild.Session, error) { return l, nil }

func (l logged) Swap(ctx context.Context) error {
	return l.swap(ctx, func() error { return l.Replay(ctx) })
}

func (l logged) Copy(ctx context.Context, r rebuild.Range) (int64, error) {
	return l.copyChunk(ctx, r, func(chunk rows) error {
		maps.Copy(l.shadow, chunk)
		return nil
	})
}

func (l logged) Replay(ctx context.Context) error {
	return l.exec(ctx, func() {
		for k := range l.changed {
			delete(l.shadow, k)
			if value, ok := l.live[k]; ok {
				l.shadow[k] = value
			}
		}
		clear(l.changed)
	})
}

func (l logged) Compare(ctx context.Context, r rebuild.Range) (count int64, err error) {
	err = l.statement(ctx, func() {}, func() error {
		count = int64(len(l.live.in(r)))
		for _, k := range differing(l.live.in(r), l.shadow.in(r)) {
			if !l.changed[k] {
				return fmt.Errorf("row %s differs between the table and its shadow", k)
			}
		}
		return nil
	})
	return count, err
}

// keyed implements keyreplay.Shadow and keyreplay.Session.
type keyed struct{ *table }

func (k keyed) Session(context.Context) (keyreplay.Session, error) { return k, nil }

func (k keyed) Swap(ctx context.Context, drain func(keyreplay.Session) error) error {
	return k.swap(ctx, func() error { return drain(k) })
}

func (keyed) Describe(_ context.Context, key rebuild.Key) string { return string(key) }

// insert parks each row that collides, together with its blocker.
func (k keyed) insert(snapshot rows) (parked []rebuild.Key, err error) {
	holders := map[int]rebuild.Key{}
	for key, value := range k.shadow {
		holders[value] = key
	}
	seen := map[int]bool{}
	for key, value := range snapshot {
		if seen[value] {
			return nil, errDuplicate
		}
		seen[value] = true
		if blocker, taken := holders[value]; taken {
			parked = append(parked, key, blocker)
		} else {
			k.shadow[key] = value
		}
	}
	return parked, nil
}

func (k keyed) Copy(ctx context.Context, r rebuild.Range) (count int64, parked []rebuild.Key, err error) {
	count, err = k.copyChunk(ctx, r, func(chunk rows) (err error) {
		parked, err = k.insert(chunk)
		return err
	})
	return count, parked, err
}

func (k keyed) Replay(ctx context.Context, keys []rebuild.Key, r rebuild.Range) (parked []rebuild.Key, err error) {
	var snapshot rows
	err = k.statement(ctx, func() { snapshot = k.live.in(r) }, func() (err error) {
		maps.DeleteFunc(snapshot, func(key rebuild.Key, _ int) bool { return !slices.Contains(keys, key) })
		maps.DeleteFunc(k.shadow, func(key rebuild.Key, _ int) bool { return slices.Contains(keys, key) && within(r, key) })
		parked, err = k.insert(snapshot)
		return err
	})
	return parked, err
}

func (k keyed) Compare(ctx context.Context, r rebuild.Range) (count int64, keys []rebuild.Key, err error) {
	err = k.exec(ctx, func() {
		count = int64(len(k.live.in(r)))
		keys = differing(k.live.in(r), k.shadow.in(r))
	})
	return count, keys, err
}

func (k keyed) Recompare(ctx context.Context, keys []rebuild.Key) (still []rebuild.Key, err error) {
	err = k.exec(ctx, func() {
		still = slices.DeleteFunc(differing(k.live, k.shadow), func(key rebuild.Key) bool { return !slices.Contains(keys, key) })
	})
	return still, err
}

func (k keyed) Collect(ctx context.Context, _ bool) (changes keyreplay.Changes, err error) {
	err = k.exec(ctx, func() {
		keys := slices.Sorted(maps.Keys(k.changed))
		if len(keys) > 0 {
			// Two batches let a value move from a row of one to a row of the other.
			half := len(keys) / 2
			changes.Keys = func(yield func([]rebuild.Key, error) bool) {
				if yield(keys[:half], nil) {
					yield(keys[half:], nil)
				}
			}
		}
		changes.Doubt = k.doubt
		k.doubt = ""
		clear(k.changed)
	})
	return changes, err
}

// uncounted is the log of a server that keeps no count of writes.
type uncounted struct{}

func (uncounted) Counter() keyreplay.Counter { return nil }

// counter implements keyreplay.Log and keyreplay.Counter.
type counter struct {
	table   *table
	surplus *int
}

func (c *counter) Counter() keyreplay.Counter { return c }

func (c *counter) Locked(ctx context.Context, work func(keyreplay.Session) error) error {
	return c.table.underLock(ctx, func() error { return work(keyed{c.table}) })
}

func (c *counter) Tally(context.Context, keyreplay.Session) (keyreplay.Tally, error) {
	before := c.surplus
	c.table.do(func() { c.surplus = new(c.table.writes - c.table.captured) })
	switch {
	case before == nil:
		return keyreplay.FirstTally, nil
	case *before != *c.surplus:
		return keyreplay.Unbalanced, nil
	}
	return keyreplay.Balanced, nil
}
