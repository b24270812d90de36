package evolution

import (
	"slices"

	"instep/internal/lake/values"
	"instep/internal/schema"
)

// Converter makes a row of one version from a row of another. Its result lasts until the next call.
type Converter func([]schema.Value) ([]schema.Value, error)

// NewConverter returns the Converter between two versions. Fill is as for NewPlan.
func NewConverter(from, to *Schema, fill map[schema.ColumnID]schema.Value) Converter {
	places := make([]int, len(to.Columns))
	row := make([]schema.Value, len(to.Columns))
	for i, c := range to.Columns {
		old, existed := from.counterpart(to.Source, c.ID, c.Name)
		places[i] = slices.Index(from.Columns, old)
		if !existed {
			places[i] = -1
			row[i] = fill[c.ID]
		}
	}
	var numbers values.Rescaler
	return func(old []schema.Value) (_ []schema.Value, err error) {
		numbers.Reset()
		for i, place := range places {
			if place < 0 {
				continue
			}
			was := &from.Columns[place].Type
			is := &to.Columns[i].Type
			row[i] = numbers.Rescale(was, is, old[place])
			if row[i] != nil {
				continue
			}
			row[i], err = values.Convert(*was, *is, old[place])
			if err != nil {
				return nil, Incompatiblef("column %s: %v", to.Columns[i].Name, err)
			}
		}
		return row, nil
	}
}
