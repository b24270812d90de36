package cascade

import (
	"fmt"

	"instep/internal/change"
	"instep/internal/schema"
)

// mostValues bounds what is remembered of one link. Past it, the whole table is compared.
const mostValues = 50_000

// valueSet is values of some columns of a table.
type valueSet struct {
	// keys is a batch of a table that has those columns as its key.
	keys *change.Batch
	of   *schema.Table
	seen map[string]bool
}

func (s *valueSet) columns() []schema.ColumnID { return s.keys.Table.Key }

// valueSets has one set for each list of columns.
type valueSets map[string]*valueSet

// add reports whether the values are new, and whether there was room for them.
func (sets valueSets) add(t *schema.Table, columns []schema.ColumnID, values []schema.Value) (added, fits bool) {
	set := sets[fmt.Sprint(columns)]
	if set == nil {
		keyed := *t
		keyed.Key = columns
		set = &valueSet{keys: change.NewBatch(&keyed), of: t, seen: map[string]bool{}}
		sets[fmt.Sprint(columns)] = set
	}
	if set.of != t || set.keys.Len() >= mostValues {
		return false, false
	}
	row := make([]schema.Value, len(t.Columns))
	places := set.keys.Table.KeyIndexes()
	for i, at := range places {
		row[at] = values[i]
	}
	key := string(schema.AppendKey(nil, row, places))
	if set.seen[key] {
		return false, true
	}
	set.seen[key] = true
	set.keys.AddValues(row)
	return true, true
}

// outdated reports whether some values are in the types of another version of the table.
func (sets valueSets) outdated(t *schema.Table) bool {
	for _, set := range sets {
		if set.of != t {
			return true
		}
	}
	return false
}

// picked returns some values of a row, or nil if one is NULL, to which nothing refers.
func picked(row []schema.Value, places []int) []schema.Value {
	values := make([]schema.Value, len(places))
	for i, at := range places {
		values[i] = row[at]
		if row[at] == nil {
			return nil
		}
	}
	return values
}
