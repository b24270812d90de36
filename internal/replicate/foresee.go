package replicate

import (
	"cmp"

	"instep/internal/schema"
)

// Foresee says what run would make of a change to a table, or why it could not copy the table any
// longer. Before is nil for a new table, and after for one that is dropped.
func (c *Copy) Foresee(before, after *schema.Table, evidence schema.Evidence, problem string) (_ schema.Meaning, failure string) {
	had, has := before != nil && c.Tables.Match(before.Name), after != nil && c.Tables.Match(after.Name)
	switch {
	case !had && !has:
		return schema.Meaning{Effect: schema.Same}, ""
	case !has || before == nil:
		return schema.Meaning{Effect: schema.Relabel}, ""
	case !had:
		return schema.Meaning{Effect: schema.Reload, Why: "it is now among the pipeline's tables"}, problem
	}
	excluded, text := marks{}.update(c.Mask.Exclude, before), marks{}.update(c.Mask.Text, before)
	from, _ := masked(before, excluded, text)
	from = c.Typing.typed(from, text)
	excluded, text = excluded.update(c.Mask.Exclude, after), text.update(c.Mask.Text, after)
	to, failure := masked(after, excluded, text)
	to = c.Typing.typed(to, text)
	evidence = usable(evidence, after, to, text)
	if c.Typing.RefusesNullArrays {
		failure = cmp.Or(failure, addsNullArray(from, to, evidence))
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
