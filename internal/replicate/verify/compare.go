package verify

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/rowio"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

const (
	// rounds is how often a suspect is read again before it counts as changing too often.
	rounds = 5
	// buckets is the size of a tally.
	buckets = 1 << 20
)

var errEnough = errors.New("enough differences have been found")

// comparison compares one table with one generation.
type comparison struct {
	source contract.Source
	sink   contract.Sink
	seed   maphash.Seed
	// catchUp returns the copy's state once it has all that the source has now.
	catchUp func(context.Context) (*state.State, error)

	generation  *contract.Generation
	emptyArrays bool
	verdict     Verdict
	suspects    *change.Batch // only their keys are set
	buffer      []byte
}

func (c *comparison) run(ctx context.Context) (err error) {
	if len(c.generation.Table.Key) == 0 {
		err = c.compareKeyless(ctx)
	} else {
		err = c.compareByKey(ctx)
	}
	if errors.Is(err, errEnough) {
		c.verdict.Why = "the comparison stopped at these differences"
		return nil
	}
	return err
}

func (c *comparison) found(d Difference) error {
	if !slices.ContainsFunc(c.verdict.Differences, func(o Difference) bool { return o.Key == d.Key }) {
		c.verdict.Differences = append(c.verdict.Differences, d)
	}
	if len(c.verdict.Differences) >= mostDifferences {
		return errEnough
	}
	return nil
}

// normal makes a source's value what the copy should hold.
func (c *comparison) normal(column int, v schema.Value) schema.Value {
	if v == nil && c.emptyArrays && c.generation.Table.Columns[column].Type.Array {
		return schema.Value{}
	}
	return v
}

func (c *comparison) hash(values []schema.Value) uint64 {
	c.buffer = c.buffer[:0]
	for i, v := range values {
		c.buffer = schema.AppendElement(c.buffer, c.normal(i, v))
	}
	return maphash.Bytes(c.seed, c.buffer)
}

// inSource calls read with a snapshot of the table.
func (c *comparison) inSource(ctx context.Context, table *schema.Table, read func(contract.Snapshot) error) error {
	snapshot, err := rowio.Open(ctx, c.source, table)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	return read(snapshot)
}

// keepUp waits for the copy to have all that the source has, and checks that the generation is still
// the one that it shows.
func (c *comparison) keepUp(ctx context.Context) error {
	stored, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	g := c.generation
	t := stored.Named(g.Table.Name)
	if t == nil || t.Phase != state.Streaming || t.Shown == nil || t.Shown.ID != g.ID || !t.Shown.Table.Equal(g.Table) {
		return contract.ErrChanged
	}
	return nil
}

// compareByKey looks each row of the copy up in the source. The two order keys differently, so rows
// that the copy lacks are found by a tally of the keys on both sides.
func (c *comparison) compareByKey(ctx context.Context) error {
	table := c.generation.Table
	keys := table.KeyIndexes()
	tally := make([]uint64, buckets)
	c.suspects = change.NewBatch(table)
	batch := change.NewBatch(table)
	var key []byte
	err := c.sink.Scan(ctx, c.generation, nil, func(values []schema.Value, _ uint64) error {
		key = schema.AppendKey(key[:0], values, keys)
		h := maphash.Bytes(c.seed, key)
		tally[h%buckets] += h
		c.verdict.Rows++
		batch.AddValues(values)
		if !rowio.FillsLookup(batch) {
			return nil
		}
		defer batch.Reset()
		return c.lookUp(ctx, batch)
	})
	if err != nil {
		return err
	}
	if err := c.lookUp(ctx, batch); err != nil {
		return err
	}
	if err := c.suspectMissing(ctx, tally); err != nil {
		return err
	}
	return c.recheck(ctx)
}

// suspectMissing takes the source's keys out of a tally of the copy's, and suspects those whose bucket is not even.
func (c *comparison) suspectMissing(ctx context.Context, tally []uint64) error {
	err := c.sourceKeys(ctx, func(h uint64, _ []schema.Value) { tally[h%buckets] -= h })
	if err != nil || !slices.ContainsFunc(tally, func(sum uint64) bool { return sum != 0 }) {
		return err
	}
	return c.sourceKeys(ctx, func(h uint64, values []schema.Value) {
		if tally[h%buckets] != 0 {
			c.suspect(values)
		}
	})
}

func (c *comparison) suspect(values []schema.Value) {
	key := make([]schema.Value, len(values))
	for _, i := range c.generation.Table.KeyIndexes() {
		key[i] = values[i]
	}
	c.suspects.AddValues(key)
}

// lookUp makes suspects of the copy's rows that the source does not have just so.
func (c *comparison) lookUp(ctx context.Context, batch *change.Batch) error {
	agreed := make(map[uint64]bool, batch.Len())
	err := c.inSource(ctx, batch.Table, func(s contract.Snapshot) error {
		return s.Lookup(ctx, batch, func(values []schema.Value, _ uint64) error {
			agreed[c.hash(values)] = true
			return nil
		})
	})
	if err != nil {
		return err
	}
	var values []schema.Value
	for row := range batch.Len() {
		values = batch.Row(row, values)
		if !agreed[c.hash(values)] {
			c.suspect(values)
		}
	}
	return c.recheckIfMany(ctx)
}

// sourceKeys passes the hash of each of the source's keys, with a row in which only the key is set.
func (c *comparison) sourceKeys(ctx context.Context, each func(uint64, []schema.Value)) error {
	table := c.generation.Table
	narrow := table.Without(func(column schema.Column) bool { return !table.IsKey(column.ID) })
	from := narrow.KeyIndexes()
	to := table.KeyIndexes()
	row := make([]schema.Value, len(table.Columns))
	var key []byte
	for chunk, last := contract.Chunk(""), false; !last; {
		err := c.inSource(ctx, narrow, func(s contract.Snapshot) (err error) {
			chunk, last, err = s.Next(ctx, chunk, 5*rowio.LookupRows)
			if err != nil {
				return err
			}
			return s.Scan(ctx, chunk, func(values []schema.Value, _ uint64) error {
				for i := range from {
					row[to[i]] = values[from[i]]
				}
				key = schema.AppendKey(key[:0], values, from)
				each(maphash.Bytes(c.seed, key), row)
				return nil
			})
		})
		if err != nil {
			return err
		}
		if err := c.recheckIfMany(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) recheckIfMany(ctx context.Context) error {
	if !rowio.FillsLookup(c.suspects) {
		return nil
	}
	return c.recheck(ctx)
}

// rowState is a row as one side had it in one round. Its zero value says that there was none.
type rowState struct {
	present     bool
	hash, stamp uint64
}

// recheck reads the suspects again until each is cleared, is found different, or has had its rounds.
func (c *comparison) recheck(ctx context.Context) error {
	table := c.generation.Table
	keys := table.KeyIndexes()
	var before map[string][2]rowState
	for round := 0; round < rounds && c.suspects.Len() > 0; round++ {
		now := map[string][2]rowState{}
		err := c.readBoth(ctx, c.suspects, true, func(side int, values []schema.Value, stamp uint64) {
			key := string(schema.AppendKey(nil, values, keys))
			pair := now[key]
			pair[side] = rowState{true, c.hash(values), stamp}
			now[key] = pair
		})
		if err != nil {
			return err
		}
		suspects := c.suspects
		c.suspects = change.NewBatch(table)
		for row := range suspects.Len() {
			key := string(suspects.AppendKey(nil, row, keys))
			switch pair := now[key]; {
			case pair[sourceSide].present == pair[copySide].present && pair[sourceSide].hash == pair[copySide].hash:
			case pair == before[key]:
				if err := c.describe(ctx, suspects.Row(row, nil)); err != nil {
					return err
				}
			default:
				c.suspect(suspects.Row(row, nil))
			}
		}
		before = now
	}
	c.verdict.Changing += c.suspects.Len()
	c.suspects.Reset()
	return nil
}

// The two sides of a comparison.
const (
	sourceSide = iota
	copySide
)

// sideEmit receives a row of either side.
type sideEmit func(side int, values []schema.Value, stamp uint64)

func (each sideEmit) on(side int) contract.Emit {
	return func(values []schema.Value, stamp uint64) error {
		each(side, values, stamp)
		return nil
	}
}

// readBoth reads keys from the source, and then from the copy.
func (c *comparison) readBoth(ctx context.Context, keys *change.Batch, keepUp bool, each sideEmit) error {
	err := c.inSource(ctx, keys.Table, func(s contract.Snapshot) error { return s.Lookup(ctx, keys, each.on(sourceSide)) })
	if err != nil {
		return err
	}
	if keepUp {
		if err := c.keepUp(ctx); err != nil {
			return err
		}
	}
	return c.sink.Scan(ctx, c.generation, keys, each.on(copySide))
}

// describe records how the two sides differ in the row with this key.
func (c *comparison) describe(ctx context.Context, key []schema.Value) error {
	table := c.generation.Table
	one := change.NewBatch(table)
	sides := [2]*change.Batch{change.NewBatch(table), change.NewBatch(table)}
	one.AddValues(key)
	err := c.readBoth(ctx, one, false, func(side int, values []schema.Value, _ uint64) {
		sides[side].AddValues(values)
	})
	if err != nil {
		return err
	}
	d := Difference{Key: showColumns(table, key, table.KeyIndexes()), Kind: "changed"}
	switch {
	case sides[copySide].Len() == 0:
		d.Kind = "missing"
	case sides[sourceSide].Len() == 0:
		d.Kind = "extra"
	default:
		for i, column := range table.Columns {
			source, copied := c.normal(i, sides[sourceSide].Columns[i].At(0)), sides[copySide].Columns[i].At(0)
			if (source == nil) != (copied == nil) || !slices.Equal(source, copied) {
				d.Columns = append(d.Columns, ColumnDifference{column.Name, column.Type.Show(source), column.Type.Show(copied)})
			}
		}
	}
	return c.found(d)
}

func showColumns(table *schema.Table, values []schema.Value, columns []int) string {
	var parts []string
	for _, i := range columns {
		parts = append(parts, table.Columns[i].Name+"="+table.Columns[i].Type.Show(values[i]))
	}
	return strings.Join(parts, ", ")
}
