// Package typing chooses the types of a copy's columns from those of its source.
package typing

import (
	"cmp"
	"maps"
	"slices"

	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

// Rules say how a copy's types follow from its source's. The zero value keeps them as they are.
type Rules struct {
	// Verbatim says that the copy has the source's very types. A value that its logical type may lack,
	// such as an infinite date, then goes as the source prints it.
	Verbatim bool
	// Digits is the precision of the copy's largest decimal, or 0 if it has no such limit.
	Digits int
	// Rescales says that the sink chooses the scale of a longer number from the rows. It gets a Number.
	// A new scale rewrites the changes so far, so it must get no change after a later one of the same key.
	Rescales bool
	// RefusesNullArrays says that the sink has no NULL array, and must not store an empty one for it.
	RefusesNullArrays bool
	// RefusesZeroDates says that the source has zero dates, which must not pass for its own NULLs.
	RefusesZeroDates bool
}

// Mapping numbers the rules by which a table's columns got their types. A table keeps its rules
// until a resync, since readers' queries depend on the types.
type Mapping int

const (
	// FirstMapping leaves numbers that no decimal type holds as text, and lets a NULL array be empty
	// and a zero date be NULL.
	FirstMapping Mapping = iota
	// CurrentMapping is what a new table, or one that is resynced, gets.
	CurrentMapping
)

// Under returns the rules as a mapping has them.
func (r Rules) Under(m Mapping) Rules {
	if m == FirstMapping {
		return Rules{Verbatim: r.Verbatim}
	}
	return r
}

// TypeOf is a column's type in the copy.
func (r Rules) TypeOf(c schema.Column) schema.Type {
	t := c.Type
	declared := c.Declared()
	switch {
	case r.Verbatim:
		t.Verbatim = t.Array || t.Kind == schema.Decimal || isDate(c)
		return t
	case r.Digits == 0 || declared.Kind != schema.Number && declared.Kind != schema.Decimal:
		return t
	}
	whole, scale := max(declared.Size-declared.Scale, 0), max(declared.Scale, 0)
	switch {
	case declared.Size > 0 && whole+scale <= r.Digits:
		return schema.Type{Kind: schema.Decimal, Size: whole + scale, Scale: scale, Array: t.Array}
	case r.Rescales:
		declared.Kind = schema.Number
		return declared
	case declared.Size == 0:
		scale = r.Digits / 2
	default:
		scale = min(scale, max(r.Digits/2, r.Digits-whole))
	}
	return schema.Type{Kind: schema.Decimal, Size: r.Digits, Scale: scale, Array: t.Array}
}

// Apply returns a masked table in the copy's types.
func (r Rules) Apply(masked *schema.Table, text mask.Marks) *schema.Table {
	t := *masked
	t.Columns = slices.Clone(t.Columns)
	for i, c := range t.Columns {
		if text[c.ID] == "" {
			t.Columns[i].Type = r.TypeOf(c)
			t.Columns[i].RefusesZeroDates = r.RefusesZeroDates && isDate(c)
		}
	}
	return &t
}

// Outdated returns the copied columns of a source's table that the first mapping stores otherwise than the current one.
func (r Rules) Outdated(source *schema.Table, excluded, text mask.Marks) []schema.Column {
	return slices.DeleteFunc(slices.Clone(source.Columns), func(c schema.Column) bool {
		differs := r.TypeOf(c) != r.Under(FirstMapping).TypeOf(c) ||
			r.RefusesNullArrays && MayBeNullArray(c) ||
			r.RefusesZeroDates && IsNullableDate(c)
		return !differs || excluded[c.ID] != "" || text[c.ID] != ""
	})
}

// MayBeNullArray reports whether a column is a nullable array.
func MayBeNullArray(c schema.Column) bool { return c.Type.Array && !c.NotNull }

func isDate(c schema.Column) bool {
	return c.Type.Kind == schema.Date || c.Type.Kind == schema.Timestamp || c.Type.Kind == schema.Instant
}

// IsNullableDate reports whether a zero date that reads as NULL could pass for a NULL of the source.
func IsNullableDate(c schema.Column) bool { return isDate(c) && !c.NotNull && !c.Required }

// WithNumbers completes a stored version of a table from the present one, if there is one. State
// of format 1 does not say which columns hold numbers.
func WithNumbers(stored, present *schema.Table) *schema.Table {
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

// ConvertFills encodes the fills as the copy stores them. One that cannot be is left to a backfill, which names it.
func ConvertFills(evidence schema.Evidence, source, copied *schema.Table, text mask.Marks) schema.Evidence {
	evidence.Fill = maps.Clone(evidence.Fill)
	for _, c := range copied.Columns {
		v := evidence.Fill[c.ID]
		from := source.Columns[source.Index(c.ID)].Type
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

// convert gives a value in a type that TypeOf has chosen.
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
