package lake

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

func incompatible(format string, args ...any) error {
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

	lastField int
}

// Plan works out a change from the schemas alone. Fill gives what old rows read in an added column,
// if that is not NULL. Every evolution, load and check of a table goes through it.
func (t *Table) Plan(to *schema.Table, fill map[schema.ColumnID]schema.Value) (Plan, error) {
	if err := storable(to); err != nil {
		return Plan{}, err
	}
	from := &Schema{}
	if len(t.Schemas) > 0 {
		from = t.Schema()
	}
	p := Plan{lastField: t.meta.LastColumnID, Schema: &Schema{
		Version: from.Version + 1, Time: time.Now().UTC().Truncate(time.Millisecond), Source: to.ID, Key: to.Key, LastID: to.LastID,
	}}
	for _, c := range to.Columns {
		old, existed := from.counterpart(to.ID, c.ID, c.Name)
		next := Column{ID: c.ID, Name: c.Name, Type: c.Type, NotNull: c.NotNull, Field: old.Field}
		if !existed || !sameStorage(old.Type, c.Type) {
			next.Field = p.lastField + 1
			p.lastField++
			if c.Type.Array {
				p.lastField++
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
	if p.Schema.equal(from) {
		p.Schema = from
	}
	return p, nil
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
		return incompatible("a table must have from 1 to %d columns", mostColumns)
	}
	names := map[string]bool{}
	for _, c := range t.Columns {
		if names[c.Name] {
			return incompatible("two columns would be named %s", c.Name)
		}
		names[c.Name] = true
		if c.Name == "" {
			return incompatible("a column has no name")
		}
	}
	if slices.ContainsFunc(t.Key, func(id schema.ColumnID) bool { return t.Index(id) < 0 }) {
		return incompatible("a column of the key would be dropped; change the key too")
	}
	return nil
}
