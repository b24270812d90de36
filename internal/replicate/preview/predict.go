package preview

import (
	"cmp"

	"instep/internal/replicate/mask"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// Predict says what run would make of a change to a table, or why it could not copy the table any
// longer. Before is nil for a new table, and after for one that is dropped.
func (s Settings) Predict(before, after *schema.Table, evidence schema.Evidence, problem string) (schema.Meaning, string) {
	had := before != nil && s.Tables.Match(before.Name)
	has := after != nil && s.Tables.Match(after.Name)
	switch {
	case !had && !has:
		return schema.Meaning{Effect: schema.Same}, ""
	case !has || before == nil:
		return schema.Meaning{Effect: schema.Relabel}, ""
	case !had:
		return schema.Meaning{Effect: schema.Reload, Why: "it is now among the pipeline's tables"}, problem
	}
	excluded := mask.Marks{}.Update(s.Mask.Exclude, before)
	text := mask.Marks{}.Update(s.Mask.Text, before)
	from, _ := mask.Apply(before, excluded, text)
	from = s.Typing.Apply(from, text)
	excluded = excluded.Update(s.Mask.Exclude, after)
	text = text.Update(s.Mask.Text, after)
	to, failure := mask.Apply(after, excluded, text)
	to = s.Typing.Apply(to, text)
	evidence = typing.ConvertFills(evidence, after, to, text)
	if failure == "" && s.Typing.RefusesNullArrays {
		failure = addsNullArray(from, to, evidence)
	}
	return schema.Mean(from, to, evidence), cmp.Or(problem, failure)
}

// addsNullArray says that a change gives every row a NULL array, or returns "".
func addsNullArray(from, to *schema.Table, evidence schema.Evidence) string {
	for _, c := range to.Columns {
		fill, constant := evidence.Fill[c.ID]
		if c.Type.Array && from.Index(c.ID) < 0 && constant && fill == nil {
			return "its rows would have a NULL array in column " + c.Name + "; give the column DEFAULT '{}', or the copy null_arrays: empty"
		}
	}
	return ""
}
