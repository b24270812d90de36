package tracker

import (
	"slices"
	"strconv"

	"instep/internal/postgres/announce"
	"instep/internal/schema"
)

// step is the change from one description of a table to the next.
type step struct {
	old, next *Table
	from      provenance
	rewrites  map[uint32]bool // as in Tracker
}

// evidence says what is known of the table's values after the step.
func (s step) evidence() schema.Evidence {
	doubt := s.doubt()
	rewritten, _ := s.rewritten()
	switch {
	case doubt != "" || !s.from.announced():
		return schema.Evidence{Doubt: doubt}
	case s.from.notice != nil && !s.trusted():
		return schema.Evidence{Doubt: "it was rebuilt, and no event trigger was watching before"}
	case s.from.notice != nil:
		return s.from.notice.Evidence(s.next.Logical)
	case s.trusted() && !rewritten:
		return schema.Evidence{Fill: s.next.Description.Fills(s.old.Description.LastColumn)}
	}
	return schema.Evidence{}
}

// doubt says why rows may have changed without a change in the stream, or returns "".
func (s step) doubt() string {
	next := &s.next.Description
	rewritten, castOnly := s.rewritten()
	switch {
	case s.old.Unsure:
		return "changes to it may have been missed"
	case !castOnly:
		return "an ALTER has rewritten it, and may have changed its values"
	case s.publicationsChanged():
		return "its place in the publication has changed"
	case s.partitionsChanged():
		return "a partition was attached, detached or dropped"
	case !s.filesChanged() || rewritten && s.trusted():
		return ""
	case next.Partitioned && slices.ContainsFunc(next.Publications, func(m announce.Membership) bool { return m.ViaRoot }):
		return "a partition may have been truncated, which a publication via the root does not report"
	case s.columnsAltered():
		return "it was rewritten while no event trigger was watching"
	}
	return ""
}

// trusted reports whether the triggers were on all the while, so that every DDL statement in between was announced.
func (s step) trusted() bool {
	return s.from.triggerState != "" && s.from.triggerState == s.old.TriggerState
}

// rewritten reports whether a rewrite of any of the table's relations was announced, and whether all such were only casts.
func (s step) rewritten() (rewritten, castOnly bool) {
	castOnly = true
	for _, l := range s.next.Description.Leaves {
		if cast, found := s.rewrites[l.OID]; found {
			rewritten = true
			castOnly = castOnly && cast
		}
	}
	return rewritten, castOnly
}

func (s step) publicationsChanged() bool {
	return !slices.EqualFunc(s.old.Description.Publications, s.next.Description.Publications, func(a, b announce.Membership) bool {
		return a.Name == b.Name && a.Filter == b.Filter && a.Xmin == b.Xmin && (a.Entry == b.Entry || s.trusted() && s.from.announced())
	})
}

// partitionsChanged reports whether rows have come or gone with a partition.
func (s step) partitionsChanged() bool {
	before := map[uint32]string{}
	for _, l := range s.old.Description.Leaves {
		before[l.OID] = l.Attached
	}
	for _, l := range s.next.Description.Leaves {
		if attached, had := before[l.OID]; had && attached != l.Attached || !had && !l.Empty {
			return true
		}
		delete(before, l.OID)
	}
	return len(before) > 0
}

// filesChanged reports whether any of the rows are in another file, as after a rewrite, a TRUNCATE or a VACUUM FULL.
func (s step) filesChanged() bool {
	files := map[uint32]uint32{}
	for _, l := range s.old.Description.Leaves {
		files[l.OID] = l.File
	}
	return slices.ContainsFunc(s.next.Description.Leaves, func(l announce.Leaf) bool { return files[l.OID] != 0 && files[l.OID] != l.File })
}

// columnsAltered reports whether a column's row in the catalog has been written unannounced. VACUUM FULL
// writes those that have a fast default, which is let pass only if the triggers were on.
func (s step) columnsAltered() bool {
	announcer := strconv.FormatUint(uint64(uint32(s.from.xid)), 10) // as an xmin, without its epoch
	return slices.ContainsFunc(s.next.Description.Columns, func(c announce.Column) bool {
		before := s.old.Description.Column(c.ID)
		if before == nil || before.Xmin == c.Xmin {
			return false
		}
		explained := s.trusted() && (before.HasMissing || c.Xmin == announcer)
		return !explained
	})
}
