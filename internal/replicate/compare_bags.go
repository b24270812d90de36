package replicate

import (
	"context"
	"maps"
	"slices"

	"instep/internal/schema"
)

// bagBucket sums the rows of a keyless table that hash to it, on each side.
type bagBucket struct{ rows, stamps [2]uint64 }

// compareBags compares a table without a key. Its suspects are buckets of whole rows.
func (c *comparison) compareBags(ctx context.Context) error {
	var before map[uint64]bagBucket
	wrong := map[uint64]bool{}
	for round := 0; round == 0 || round < rounds && len(before) > 0; round++ {
		tally := make([]bagBucket, buckets)
		c.verdict.Rows = 0
		err := c.scanBags(ctx, func(side int, values []schema.Value, stamp uint64) {
			h := c.hash(values)
			tally[h%buckets].rows[side] += h
			tally[h%buckets].stamps[side] += stamp
			c.verdict.Rows += int64(side)
		})
		if err != nil {
			return err
		}
		now := map[uint64]bagBucket{}
		for i, bucket := range tally {
			switch last, suspect := before[uint64(i)]; {
			case bucket.rows[0] == bucket.rows[1] || round > 0 && !suspect:
			case bucket != last:
				now[uint64(i)] = bucket
			case len(wrong) < mostDifferences:
				wrong[uint64(i)] = true
			}
		}
		before = now
	}
	c.verdict.Unsettled = len(before)
	if len(wrong) == 0 {
		return nil
	}
	return c.describeBags(ctx, wrong)
}

func (c *comparison) scanBags(ctx context.Context, each func(side int, values []schema.Value, stamp uint64)) error {
	err := c.inSource(ctx, c.generation.Table, func(s Snapshot) error { return s.Scan(ctx, "", onSide(0, each)) })
	if err == nil {
		err = c.keepUp(ctx)
	}
	if err != nil {
		return err
	}
	return c.sink.Scan(ctx, c.generation, nil, onSide(1, each))
}

func onSide(side int, each func(side int, values []schema.Value, stamp uint64)) Emit {
	return func(values []schema.Value, stamp uint64) error {
		each(side, values, stamp)
		return nil
	}
}

func (c *comparison) describeBags(ctx context.Context, wrong map[uint64]bool) error {
	table := c.generation.Table
	all := make([]int, len(table.Columns))
	for i := range all {
		all[i] = i
	}
	surplus, shown := map[uint64]int{}, map[uint64]string{}
	err := c.scanBags(ctx, func(side int, values []schema.Value, _ uint64) {
		if h := c.hash(values); wrong[h%buckets] {
			surplus[h] += 2*side - 1
			shown[h] = showColumns(table, values, all)
		}
	})
	for _, h := range slices.Sorted(maps.Keys(surplus)) {
		switch {
		case err != nil:
		case surplus[h] < 0:
			err = c.found(Difference{Key: shown[h], Kind: "missing"})
		case surplus[h] > 0:
			err = c.found(Difference{Key: shown[h], Kind: "extra"})
		}
	}
	return err
}
