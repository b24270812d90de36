package sink

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/replicate"
)

// saveExtra comes before a table is emptied for another key. It puts the values of the users' own columns
// by, and returns the statements that give them to the new rows, which it finds by the columns of the old key.
func (c *commit) saveExtra(r *relation, d *difference) ([]string, error) {
	extra := slices.DeleteFunc(slices.Clone(d.extra), func(a attribute) bool { return a.Generated || a.Identity })
	if len(extra) == 0 || len(r.key) == 0 {
		return nil, nil
	}
	var saved, same, restored []string
	for i, part := range r.key {
		at := slices.IndexFunc(d.steps, func(s step) bool { return s.old != nil && s.old.Number == part.Number })
		if at < 0 {
			return nil, replicate.Faultf("its key has gone, so the values of column %s, which was added to its copy, cannot follow their rows; "+
				"rename the table in the copy to keep them, and it is made afresh", extra[0].Name)
		}
		s := d.steps[at]
		saved = append(saved, fmt.Sprintf("%s::text AS key%d", postgres.Ident(s.old.Name), i))
		same = append(same, fmt.Sprintf(`t.%s::text COLLATE "C" = s.key%d`, byName(s.Column), i))
	}
	for i, a := range extra {
		saved = append(saved, fmt.Sprintf("%s AS value%d", postgres.Ident(a.Name), i))
		restored = append(restored, fmt.Sprintf("%s = s.value%d", postgres.Ident(a.Name), i))
	}
	if err := r.seize(c.ctx, c.writer); err != nil {
		return nil, err
	}
	err := c.run("CREATE TEMPORARY TABLE instep_extra AS SELECT " + strings.Join(saved, ", ") + " FROM ONLY " + r.String())
	return []string{
		"UPDATE ONLY " + r.String() + " t SET " + strings.Join(restored, ", ") + " FROM pg_temp.instep_extra s WHERE " + strings.Join(same, " AND "),
		"DROP TABLE pg_temp.instep_extra",
	}, err
}
