package announce

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/schema"
)

// Problem says why the table's changes cannot be followed and, after "; ", what would fix that. It is "" if they can.
func (r *Reader) Problem(d *Description) string {
	if problem := unfitProblem(d); problem != "" {
		return problem + orLeaveOut(d)
	}
	if problem := r.keyProblem(d); problem != "" {
		return problem
	}
	return r.publicationProblem(d)
}

func orLeaveOut(d *Description) string {
	return fmt.Sprintf(`, or leave it out with "!%s" in tables`, d.FullName())
}

// unfitProblem spells out Description.Unfit.
func unfitProblem(d *Description) string {
	reason, relation, _ := strings.Cut(d.Unfit, " ")
	switch reason {
	case "unlogged":
		if slices.ContainsFunc(d.Leaves, func(l Leaf) bool { return l.File == 0 }) { // only a foreign table has no file
			return "one of its partitions is a foreign table, so the WAL has none of its changes; detach that"
		}
		return relation + " is unlogged, so the WAL has none of its changes; run ALTER TABLE " + relation + " SET LOGGED"
	case "keyless":
		orFull := ", or run ALTER TABLE " + relation + " REPLICA IDENTITY FULL"
		if slices.ContainsFunc(d.Columns, func(c Column) bool { return c.Formula != "" }) {
			orFull = "" // a generated column may have to be read by key
		}
		return relation + " has no key that Postgres logs, so publishing it would make its UPDATEs fail; " +
			"give it a primary key that is not deferrable and REPLICA IDENTITY DEFAULT" + orFull
	case "virtual":
		return relation + " has REPLICA IDENTITY FULL and a virtual column, so publishing it would make its UPDATEs fail; " +
			"give it a primary key and REPLICA IDENTITY DEFAULT"
	}
	return ""
}

// keyProblem looks for a column of the key that the stream would lack.
func (r *Reader) keyProblem(d *Description) string {
	for _, l := range d.Leaves {
		unlogged := func(id schema.ColumnID) bool { return !slices.Contains(l.Identity, d.Column(id).Name) }
		if l.Identity != nil && (len(d.Key) == 0 || slices.ContainsFunc(d.Key, unlogged)) {
			return "its partitions do not all log a key of the whole table; " +
				"give it a primary key, or each partition REPLICA IDENTITY FULL" + orLeaveOut(d)
		}
	}
	for _, id := range d.Key {
		c := d.Column(id)
		if c.Formula != "" && r.Version < PublishesGenerated {
			return "column " + c.Name + " of its key is generated, and Postgres before 18 does not publish such columns; " +
				"choose another replica identity" + orLeaveOut(d)
		}
		if !d.publishes(id) {
			return "publication " + d.Publications[0].Name + " leaves out column " + c.Name + " of its key; add that to the list"
		}
	}
	return ""
}

func (r *Reader) publicationProblem(d *Description) string {
	for _, m := range d.Publications {
		switch {
		case !m.AllOperations:
			return "publication " + m.Name + " does not publish all of insert, update, delete and truncate; alter it so that it does"
		case m.InPart:
			return "publication " + m.Name + " lists its partitions; publish the partitioned table itself"
		case !slices.Equal(m.Columns, d.Publications[0].Columns):
			return "publications " + d.Publications[0].Name + " and " + m.Name + " list different columns of it; make the lists the same"
		}
	}
	if !r.Covers(d) {
		return "it is no longer in a publication that the pipeline names; add it again" + orLeaveOut(d)
	}
	return ""
}
