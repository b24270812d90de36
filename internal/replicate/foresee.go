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
	excluded, text = excluded.update(c.Mask.Exclude, after), text.update(c.Mask.Text, after)
	to, failure := masked(after, excluded, text)
	return schema.Mean(from, to, usable(evidence, text)), cmp.Or(problem, failure)
}
