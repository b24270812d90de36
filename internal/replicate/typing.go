package replicate

import (
	"cmp"
	"maps"
	"slices"

	"instep/internal/schema"
)

// Typing is how a copy's types follow from its source's. The zero value keeps them as they are.
type Typing struct {
	// Verbatim says that the copy has the source's very types. A value that its logical type may lack,
	// such as an infinite date, then goes as the source prints it.
	Verbatim bool
	// Digits is the precision of the copy's largest decimal, or 0 if it has no such limit.
	Digits int
	// Rescales says that the sink chooses the scale of a longer number from the rows. It gets a Number.
	// A new scale settles the changes so far, so it gets no change after a later one of the same key.
	Rescales bool
	// RefusesNullArrays says that the sink has no NULL array, and must not store an empty one for it.
	RefusesNullArrays bool
	// RefusesZeroDates says that the source has zero dates, which must not pass for its own NULLs.
	RefusesZeroDates bool
}

// mapping numbers the rules by which a table's columns got their types. A table keeps its rules
// until a resync, since readers' queries depend on the types.
type mapping int

const (
	// firstMapping leaves numbers that no decimal type holds as text, and lets a NULL array be empty
	// and a zero date be NULL.
	firstMapping mapping = iota
	currentMapping
)

// under returns the rules as a mapping has them.
func (y Typing) under(m mapping) Typing {
	if m == firstMapping {
		return Typing{Verbatim: y.Verbatim}
	}
	return y
}

// typeOf is a column's type in the copy.
func (y Typing) typeOf(c schema.Column) schema.Type {
	t, declared := c.Type, c.Declared()
	switch {
	case y.Verbatim:
		t.Verbatim = t.Array || t.Kind == schema.Decimal || isDate(c)
		return t
	case y.Digits == 0 || declared.Kind != schema.Number && declared.Kind != schema.Decimal:
		return t
	}
	whole, scale := max(declared.Size-declared.Scale, 0), max(declared.Scale, 0)
	switch {
	case declared.Size > 0 && whole+scale <= y.Digits:
		return schema.Type{Kind: schema.Decimal, Size: whole + scale, Scale: scale, Array: t.Array}
	case y.Rescales:
		declared.Kind = schema.Number
		return declared
	case declared.Size == 0:
		scale = y.Digits / 2
	default:
		scale = min(scale, max(y.Digits/2, y.Digits-whole))
	}
	return schema.Type{Kind: schema.Decimal, Size: y.Digits, Scale: scale, Array: t.Array}
}

// typed returns a masked table in the copy's types.
func (y Typing) typed(masked *schema.Table, text marks) *schema.Table {
	t := *masked
	t.Columns = slices.Clone(t.Columns)
	for i, c := range t.Columns {
		if text[c.ID] == "" {
			t.Columns[i].Type = y.typeOf(c)
			t.Columns[i].RefusesZeroDates = y.RefusesZeroDates && isDate(c)
		}
	}
	return &t
}

// outdated returns the copied columns of a source's table that the first mapping stores otherwise than the current one.
func (y Typing) outdated(source *schema.Table, excluded, text marks) []schema.Column {
	return slices.DeleteFunc(slices.Clone(source.Columns), func(c schema.Column) bool {
		differs := y.typeOf(c) != y.under(firstMapping).typeOf(c) || y.RefusesNullArrays && mayBeNullArray(c) || y.RefusesZeroDates && isNullableDate(c)
		return !differs || excluded[c.ID] != "" || text[c.ID] != ""
	})
}

func mayBeNullArray(c schema.Column) bool { return c.Type.Array && !c.NotNull }

func isDate(c schema.Column) bool {
	return c.Type.Kind == schema.Date || c.Type.Kind == schema.Timestamp || c.Type.Kind == schema.Instant
}

func isNullableDate(c schema.Column) bool { return isDate(c) && !c.NotNull && !c.Required }

// mappingOf is the mapping that a stored table goes on with, given the source's present version of it or nil.
func (y Typing) mappingOf(t *tableState, present *schema.Table) mapping {
	if len(y.outdated(withNumbers(t.Source.Table, present), t.Excluded, t.Text)) == 0 {
		return currentMapping
	}
	return t.Mapping
}

// withNumbers completes a stored version of a table from the present one, if there is one. State
// of format 1 does not say which columns hold numbers.
func withNumbers(stored, present *schema.Table) *schema.Table {
	if present == nil {
		return stored
	}
	t := *stored
	t.Columns = slices.Clone(t.Columns)
	for i, c := range t.Columns {
		if at := present.Index(c.ID); at >= 0 && present.Columns[at].Form == c.Form {
			t.Columns[i].Number = cmp.Or(c.Number, present.Columns[at].Number)
		}
	}
	return &t
}

// usable encodes the fills as the copy stores them. One that cannot be is left to a load, which names it.
func usable(evidence schema.Evidence, source, copied *schema.Table, text marks) schema.Evidence {
	evidence.Fill = maps.Clone(evidence.Fill)
	for _, c := range copied.Columns {
		v, from := evidence.Fill[c.ID], source.Columns[source.Index(c.ID)].Type
		if v == nil {
			continue
		}
		converted, err := convert(v, from, c.Type)
		evidence.Fill[c.ID] = converted
		if err != nil || text[c.ID] != "" {
			delete(evidence.Fill, c.ID)
		}
	}
	return evidence
}

// convert gives a value in a type that typeOf has chosen.
func convert(v schema.Value, from, to schema.Type) (schema.Value, error) {
	switch {
	case v == nil || from == to:
		return v, nil
	case to.IsText():
		return schema.Value(from.Format(v)), nil
	case !to.Array:
		return schema.AppendNumber(nil, &to, []byte(from.Format(v)))
	}
	array := schema.Value{}
	for element := range schema.Elements(v) {
		converted, err := convert(element, from.Element(), to.Element())
		if err != nil {
			return nil, err
		}
		array = schema.AppendElement(array, converted)
	}
	return array, nil
}
