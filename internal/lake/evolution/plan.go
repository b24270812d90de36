package evolution

import (
	"fmt"
	"slices"
	"time"

	"instep/internal/lake/columnar"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

// Incompatible says why a table cannot take a schema.
type Incompatible struct{ Reason string }

func (i Incompatible) Error() string { return "incompatible: " + i.Reason }

// Incompatiblef returns an Incompatible.
func Incompatiblef(format string, args ...any) error {
	return Incompatible{fmt.Sprintf(format, args...)}
}

// mostColumns is well above what any source allows.
const mostColumns = 10_000

// Plan is what it takes to give a table another schema.
type Plan struct {
	// Schema is the version that the table will have: its present one, if nothing changes.
	Schema *Schema
	// Rewrite, if set, says why the rows that it holds must be written again.
	Rewrite string
	// LastField is the highest field id that the table will have given out.
	LastField int
}

// NewPlan works out a change from the schemas alone. From is empty for a new table, and lastField is the
// highest field id so far. Fill gives what old rows read in an added column, if that is not NULL.
// Every evolution, load and check of a table goes through it.
func NewPlan(from *Schema, lastField int, to *schema.Table, fill map[schema.ColumnID]schema.Value) (Plan, error) {
	if err := storable(to); err != nil {
		return Plan{}, err
	}
	p := Plan{LastField: lastField, Schema: &Schema{
		Version: from.Version + 1, Time: time.Now().UTC().Truncate(time.Millisecond), Source: to.ID, Key: to.Key, LastID: to.LastID,
	}}
	for _, c := range to.Columns {
		old, existed := from.counterpart(to.ID, c.ID, c.Name)
		next := Column{ID: c.ID, Name: c.Name, Type: c.Type, NotNull: c.NotNull, Field: old.Field}
		if !existed || !sameStorage(old.Type, c.Type) {
			next.Field = p.LastField + 1
			p.LastField++
			if c.Type.Array {
				p.LastField++
			}
		}
		switch {
		case !existed && fill[c.ID] != nil:
			p.Rewrite = "column " + c.Name + " has a default for old rows"
		case existed && old.Type != c.Type && (next.Field != old.Field || !holds(c.Type, old.Type)):
			p.Rewrite = fmt.Sprintf("column %s goes from %s to %s", c.Name, values.TypeName(old.Type), values.TypeName(c.Type))
		}
		p.Schema.Columns = append(p.Schema.Columns, next)
	}
	if p.Schema.Equal(from) {
		p.Schema = from
	}
	return p, nil
}

// ReuseFields gives each column that has the same type in another table's schema the field id that it has there.
func (p *Plan) ReuseFields(other *Schema) {
	columns := p.Schema.Columns
	for i, c := range columns {
		theirs, _ := other.counterpart(p.Schema.Source, c.ID, c.Name)
		taken := slices.ContainsFunc(columns, func(c Column) bool { return c.Field == theirs.Field })
		if theirs.Type == c.Type && !taken {
			columns[i].Field = theirs.Field
		}
	}
}

// CanFollow reports whether files of this version can join a table that is at the version present, and has
// given out the field ids up to lastField. They cannot if one of their ids has been given to other values.
func (s *Schema) CanFollow(present *Schema, lastField int) bool {
	for _, c := range s.Columns {
		sameField := func(p Column) bool { return p.Field == c.Field && sameStorage(p.Type, c.Type) }
		if c.Field <= lastField && !slices.ContainsFunc(present.Columns, sameField) {
			return false
		}
	}
	return true
}

// sameStorage reports whether a field can go on holding a column. The longest decimals are stored as
// text, in which the scale shows.
func sameStorage(from, to schema.Type) bool {
	return columnar.Promotes(columnar.Stored(from), columnar.Stored(to)) && from.Scale == to.Scale
}

// holds reports whether a type has every value of another that is stored alike.
func holds(wide, narrow schema.Type) bool {
	return narrow.FitsIn(wide) || narrow.Kind == schema.Uint && wide.Kind == schema.Int && narrow.Size < wide.Size
}

func storable(t *schema.Table) error {
	if len(t.Columns) == 0 || len(t.Columns) > mostColumns {
		return Incompatiblef("a table must have from 1 to %d columns", mostColumns)
	}
	names := map[string]bool{}
	for _, c := range t.Columns {
		if names[c.Name] {
			return Incompatiblef("two columns would be named %s", c.Name)
		}
		names[c.Name] = true
		if c.Name == "" {
			return Incompatiblef("a column has no name")
		}
	}
	if slices.ContainsFunc(t.Key, func(id schema.ColumnID) bool { return t.Index(id) < 0 }) {
		return Incompatiblef("a column of the key would be dropped; change the key too")
	}
	return nil
}
