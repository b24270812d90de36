package sink

import (
	"context"
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/columnar"
	"instep/internal/lake/content"
	"instep/internal/lake/values"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// Iceberg's decimals have 38 digits, so a column of kind Number gets its scale from its rows.
//
// A draft holds such a column as text, because its chunks are written side by side and none can wait
// for a rewrite. It gets its scale just before it is shown. From then on a value that needs another
// scale has the table written again. The scale is part of the table's schema, and so commits with the rows.

// Typing is how a lake types its source's columns.
var Typing = typing.Rules{Digits: columnar.MostDigits, Rescales: true}

// scales are those that a column grows through. They are few, since each step costs a rewrite.
var scales = []int{2, 6, 12, 20, 30, columnar.MostDigits}

func isNumber(c schema.Column) bool { return c.Type.Kind == schema.Number }

func decimal(number schema.Type, scale int) schema.Type {
	return schema.Type{Kind: schema.Decimal, Size: columnar.MostDigits, Scale: scale, Array: number.Array}
}

// extent is the most digits that some numbers have before the point and after it, with an example of each.
type extent struct {
	whole, fraction int
	largest, finest string
}

// add takes a value of kind Number.
func (e *extent) add(t *schema.Type, v schema.Value) {
	if t.Array {
		for element := range schema.Elements(v) {
			e.addScalar(element)
		}
		return
	}
	e.addScalar(v)
}

func (e *extent) addScalar(v schema.Value) {
	d, _ := schema.ParseDigits(v) // NULL has none
	if len(d.Whole) > e.whole {
		e.whole = len(d.Whole)
		e.largest = string(v)
	}
	if len(d.Fraction) > e.fraction {
		e.fraction = len(d.Fraction)
		e.finest = string(v)
	}
}

func (e *extent) fits(scale int) bool {
	return e.fraction <= scale && e.whole <= columnar.MostDigits-scale
}

func (e *extent) possible() bool { return e.fits(e.fraction) }

// scale chooses one for a possible extent of a column.
func (e *extent) scale(number schema.Type) int {
	scale := scales[slices.IndexFunc(scales, func(s int) bool { return s >= e.fraction })]
	if number.Size > 0 {
		scale = min(scale, max(number.Scale, 0))
	}
	return min(scale, columnar.MostDigits-e.whole)
}

func (e *extent) fault(t *schema.Table, c schema.Column) error {
	text := schema.Type{Kind: schema.Text}
	holds := text.Show(schema.Value(e.largest)) + " and " + text.Show(schema.Value(e.finest))
	switch {
	case e.whole > columnar.MostDigits || e.largest == e.finest:
		holds = text.Show(schema.Value(e.largest))
	case e.fraction > columnar.MostDigits:
		holds = text.Show(schema.Value(e.finest))
	}
	return contract.Faultf("column %s holds %s, for which the %d digits of the lake's decimal are too few; "+
		"change the value, or list %s.%[1]s in text_columns",
		c.Name, holds, columnar.MostDigits, t.Name)
}

// measure gives the extent of each column in a batch's rows. It fails for a value that no scale holds.
func measure(b *change.Batch) ([]extent, error) {
	extents := make([]extent, len(b.Columns))
	for i, c := range b.Table.Columns {
		if !isNumber(c) {
			continue
		}
		e := &extents[i]
		for row := range b.Len() {
			e.add(&c.Type, b.Columns[i].At(row))
		}
		for row := 0; row < b.Len() && !e.possible(); row++ {
			var one extent
			one.add(&c.Type, b.Columns[i].At(row))
			if !one.possible() && b.Ops[row] != change.Delete {
				return nil, one.fault(b.Table, c)
			}
		}
	}
	return extents, nil
}

// asStored gives a table's numbers the types that a version of its schema in the lake has for them.
// Others get a scale for their fill, which is then encoded in it.
func asStored(
	t, have *schema.Table, fill map[schema.ColumnID]schema.Value,
) (*schema.Table, map[schema.ColumnID]schema.Value, error) {
	stored := *t
	stored.Columns = slices.Clone(t.Columns)
	fill = maps.Clone(fill)
	for i, c := range t.Columns {
		if !isNumber(c) {
			continue
		}
		var was schema.Type
		if at := have.Index(c.ID); at >= 0 && have.ID == t.ID {
			was = have.Columns[at].Type
		}
		switch {
		case was.Kind == schema.Number:
		case was.Kind == schema.Decimal && was.Size <= columnar.MostDigits:
			stored.Columns[i].Type = decimal(c.Type, was.Scale)
		default:
			var e extent
			e.add(&c.Type, fill[c.ID])
			if !e.possible() {
				return nil, nil, contract.Reloadf("the default of %s has more digits than the lake's decimal", c.Name)
			}
			stored.Columns[i].Type = decimal(c.Type, e.scale(c.Type))
			if fill[c.ID] != nil {
				fill[c.ID] = new(values.Rescaler).Rescale(&c.Type, &stored.Columns[i].Type, fill[c.ID])
			}
		}
	}
	return &stored, fill, nil
}

// scaleDraft gives a finalized draft's numbers their scales. Replaced is the table that it will replace, or
// nil. Its scales are kept where the rows allow.
func scaleDraft(ctx context.Context, draft *lake.Writer, t *schema.Table, replaced *lake.Writer) error {
	if !slices.ContainsFunc(draft.Table.Schema().Table().Columns, isNumber) {
		return nil
	}
	extents := make([]extent, len(t.Columns))
	if err := measureRows(ctx, draft, t, extents); err != nil {
		return err
	}
	earlier := &schema.Table{}
	if replaced != nil {
		earlier = replaced.Table.Schema().Table()
	}
	to, _, err := asStored(t, earlier, nil)
	if err != nil {
		return err
	}
	if i := fit(to, t, extents); i >= 0 {
		return extents[i].fault(t, t.Columns[i])
	}
	return draft.EvolveLike(ctx, to, replaced)
}

// fit gives another scale to each stored column whose numbers need one. It returns the place of a
// column for which there is none, or -1.
func fit(stored, t *schema.Table, extents []extent) int {
	for i, c := range t.Columns {
		switch e := &extents[i]; {
		case !isNumber(c) || e.fits(stored.Columns[i].Type.Scale):
		case e.possible():
			stored.Columns[i].Type = decimal(c.Type, e.scale(c.Type))
		default:
			return i
		}
	}
	return -1
}

// measureRows widens the extents of a table's columns by the rows that a writer holds.
func measureRows(ctx context.Context, w *lake.Writer, t *schema.Table, extents []extent) error {
	var places []int
	for i, c := range t.Columns {
		if isNumber(c) {
			places = append(places, i)
		}
	}
	stored := w.Table.Schema().Columns
	var numbers values.Rescaler
	view, err := w.View(ctx)
	if err != nil {
		return err
	}
	return view.ScanColumns(ctx, places, func(row []schema.Value, _ uint64) error {
		numbers.Reset()
		for n, i := range places {
			extents[i].add(&t.Columns[i].Type, numbers.Rescale(&stored[i].Type, &t.Columns[i].Type, row[n]))
		}
		return nil
	})
}

// scaled returns a batch in the writer's types, after giving it other scales if need be.
func scaled(ctx context.Context, w *lake.Writer, b *change.Batch) (*change.Batch, error) {
	extents, err := measure(b)
	if err != nil || slices.Contains(b.Ops, change.Load) { // only a draft is loaded
		return b, err
	}
	stored := w.Table.Schema().Table()
	enough := true
	for i, c := range b.Table.Columns {
		if isNumber(c) && !isNumber(stored.Columns[i]) && !extents[i].fits(stored.Columns[i].Type.Scale) {
			enough = false
		}
	}
	if !enough {
		if err := measureRows(ctx, w, b.Table, extents); err != nil {
			return nil, err
		}
		stored, _, _ = asStored(b.Table, stored, nil) // only a fill can fail
		for i, c := range stored.Columns {
			if isNumber(c) { // text, which holds any
				extents[i] = extent{}
			}
		}
		if i := fit(stored, b.Table, extents); i >= 0 {
			// The batch may replace the rows that are in its way, which only a load can tell.
			return nil, contract.Reloadf("no scale of column %s holds both its old and its new values", b.Table.Columns[i].Name)
		}
		if _, err := w.Evolve(ctx, stored, nil); err != nil {
			return nil, err
		}
	}
	return inDecimals(b, stored), nil
}

// inDecimals returns a batch in a table's stored types. A number that does not fit becomes NULL.
func inDecimals(b *change.Batch, stored *schema.Table) *change.Batch {
	to := *b.Table
	to.Columns = slices.Clone(to.Columns)
	for i, c := range to.Columns {
		if isNumber(c) {
			to.Columns[i].Type = stored.Columns[i].Type
		}
	}
	var decimals values.Rescaler
	return b.Converted(&to, func(i int, v schema.Value) schema.Value {
		decimals.Reset()
		return decimals.Rescale(&b.Table.Columns[i].Type, &to.Columns[i].Type, v)
	})
}

// inNumbers passes on rows in a table's stored types as rows of the table.
func inNumbers(t, stored *schema.Table, emit contract.Emit) content.Emit {
	var numbers values.Rescaler
	var converted []schema.Value
	return func(row []schema.Value, stamp uint64) error {
		numbers.Reset()
		converted = append(converted[:0], row...)
		for i := range t.Columns {
			if t.Columns[i].Type.Kind == schema.Number {
				converted[i] = numbers.Rescale(&stored.Columns[i].Type, &t.Columns[i].Type, row[i])
			}
		}
		return emit(converted, stamp)
	}
}
