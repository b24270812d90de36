package verify

import (
	"context"
	"maps"
	"slices"

	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// bucketSums sums the rows of a keyless table that hash to it, on each side.
type bucketSums struct{ rows, stamps [2]uint64 }

// compareKeyless compares a table without a key. Its suspects are buckets of whole rows.
func (c *comparison) compareKeyless(ctx context.Context) error {
	var before map[uint64]bucketSums
	wrong := map[uint64]bool{}
	for round := 0; round == 0 || round < rounds && len(before) > 0; round++ {
		tally := make([]bucketSums, buckets)
		c.verdict.Rows = 0
		err := c.scanKeyless(ctx, func(side int, values []schema.Value, stamp uint64) {
			h := c.hash(values)
			tally[h%buckets].rows[side] += h
			tally[h%buckets].stamps[side] += stamp
			if side == copySide {
				c.verdict.Rows++
			}
		})
		if err != nil {
			return err
		}
		now := map[uint64]bucketSums{}
		for i, bucket := range tally {
			switch last, suspect := before[uint64(i)]; {
			case bucket.rows[sourceSide] == bucket.rows[copySide] || round > 0 && !suspect:
			case bucket != last:
				now[uint64(i)] = bucket
			case len(wrong) < mostDifferences:
				wrong[uint64(i)] = true
			}
		}
		before = now
	}
	c.verdict.Changing = len(before)
	if len(wrong) == 0 {
		return nil
	}
	return c.describeKeyless(ctx, wrong)
}

func (c *comparison) scanKeyless(ctx context.Context, each sideEmit) error {
	err := c.inSource(ctx, c.generation.Table, func(s contract.Snapshot) error { return s.Scan(ctx, "", each.on(sourceSide)) })
	if err != nil {
		return err
	}
	if err := c.keepUp(ctx); err != nil {
		return err
	}
	return c.sink.Scan(ctx, c.generation, nil, each.on(copySide))
}

func (c *comparison) describeKeyless(ctx context.Context, wrong map[uint64]bool) error {
	table := c.generation.Table
	all := make([]int, len(table.Columns))
	for i := range all {
		all[i] = i
	}
	surplus := map[uint64]int{} // how many more of a row the copy has
	shown := map[uint64]string{}
	err := c.scanKeyless(ctx, func(side int, values []schema.Value, _ uint64) {
		if h := c.hash(values); wrong[h%buckets] {
			if side == copySide {
				surplus[h]++
			} else {
				surplus[h]--
			}
			shown[h] = showColumns(table, values, all)
		}
	})
	if err != nil {
		return err
	}
	for _, h := range slices.Sorted(maps.Keys(surplus)) {
		if surplus[h] == 0 {
			continue
		}
		kind := "extra"
		if surplus[h] < 0 {
			kind = "missing"
		}
		if err := c.found(Difference{Key: shown[h], Kind: kind}); err != nil {
			return err
		}
	}
	return nil
}
