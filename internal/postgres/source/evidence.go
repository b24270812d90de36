package source

import (
	"slices"
	"strconv"

	"instep/internal/schema"
)

// evidence says what is known of the step from one description of a table to the next.
func (ds *definitions) evidence(old, next *known, by sight) schema.Evidence {
	// Whether the triggers were on all the while, so that every DDL statement in between was announced.
	trusted := by.watch != "" && by.watch == old.Watch
	rewritten, castOnly := false, true
	for _, l := range next.Leaves {
		if cast, ok := ds.rewrites[l.OID]; ok {
			rewritten, castOnly = true, castOnly && cast
		}
	}
	doubt := ""
	switch {
	case old.Unsure:
		doubt = "changes to it may have been missed"
	case !castOnly:
		doubt = "an ALTER has rewritten it, and may have changed its values"
	case !slices.EqualFunc(old.Publications, next.Publications, func(a, b membership) bool {
		return a.Name == b.Name && a.Filter == b.Filter && a.Xmin == b.Xmin && (a.Entry == b.Entry || trusted && by.xid != 0)
	}):
		doubt = "its place in the publication has changed"
	case partitionsChanged(old, next):
		doubt = "a partition was attached, detached or dropped"
	case !refiled(old, next) || rewritten && trusted:
	case next.Partitioned && slices.ContainsFunc(next.Publications, func(m membership) bool { return m.ViaRoot }):
		doubt = "a partition may have been truncated, which a publication via the root does not report"
	case altered(old, next, trusted, by.xid):
		doubt = "it was rewritten while no event trigger was watching"
	}
	switch {
	case doubt != "" || by.xid == 0:
	case by.notice != nil && !trusted:
		doubt = "it was rebuilt, and no event trigger was watching before"
	case by.notice != nil:
		return by.notice.Evidence(next.table)
	case trusted && !rewritten:
		return schema.Evidence{Fill: fills(old, next)}
	}
	return schema.Evidence{Doubt: doubt}
}

// partitionsChanged reports whether rows have come or gone with a partition.
func partitionsChanged(old, next *known) bool {
	before := map[uint32]string{}
	for _, l := range old.Leaves {
		before[l.OID] = l.Attached
	}
	for _, l := range next.Leaves {
		if attached, had := before[l.OID]; had && attached != l.Attached || !had && !l.Empty {
			return true
		}
		delete(before, l.OID)
	}
	return len(before) > 0
}

// refiled reports whether any of the rows are in another file, as after a rewrite, a TRUNCATE or a
// VACUUM FULL.
func refiled(old, next *known) bool {
	files := map[uint32]uint32{}
	for _, l := range old.Leaves {
		files[l.OID] = l.File
	}
	return slices.ContainsFunc(next.Leaves, func(l leaf) bool { return files[l.OID] != 0 && files[l.OID] != l.File })
}

// altered reports whether a column's row in the catalog has been written unannounced. VACUUM FULL
// writes those that have a fast default, which is let pass only if the triggers were on.
func altered(old, next *known, trusted bool, announcer uint64) bool {
	return slices.ContainsFunc(next.Columns, func(a attribute) bool {
		before := old.attribute(a.ID)
		explained := trusted && before != nil && (before.HasMissing || a.Xmin == strconv.FormatUint(uint64(uint32(announcer)), 10))
		return before != nil && before.Xmin != a.Xmin && !explained
	})
}

// fills gives what earlier rows read in the columns that were added without a rewrite.
func fills(old, next *known) map[schema.ColumnID]schema.Value {
	fill := map[schema.ColumnID]schema.Value{}
	for _, a := range next.Columns {
		if a.ID > old.LastColumn {
			addFill(fill, a.ID, a.logicalType(), a.Missing)
		}
	}
	return fill
}
