package replicate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// A cascade changes rows without a trace in the log. Only the parent's values are known, so:
//
//  1. Before the stream's rows are written, the children that have those values are looked for in
//     the copy and among the rows in hand. Theirs are the values for the grandchildren, and so on.
//  2. After they are written, each child that the copy has with such a value is read again from the
//     source, and corrected. A child whose key the cascade changed is found there by the new value.
//
// Where values do not tell the children, all rows of the table are compared: a sweep.
//
// A correction may be ahead of the stream, which would then miss the row in step 1. So such rows
// are remembered, and count as children of every cascade until the stream has passed the read.

// mostValues bounds what is remembered of one link. Past it, the table is swept.
const mostValues = 50_000

// suspicion is what cascades may have done to a table's copy.
type suspicion struct {
	// removes and alters are the worst of it: rows deleted, and columns changed.
	removes bool
	alters  []schema.ColumnID
	// old are the values that the children had, and moved those under which they may have new keys.
	old, moved valueSets
	// any says that the values do not tell the rows.
	any bool
	// fresh says that there is something of which the table's own children have not been told.
	fresh bool
	// replayed says that an earlier run may have corrected the rows, so that the copy no longer tells their children.
	replayed bool
}

// valueSet is values of some columns, as a batch of a table that has those as its key.
type valueSet struct {
	*change.Batch
	of   *schema.Table
	seen map[string]bool
}

type valueSets map[string]*valueSet

// add reports whether the values are new, and whether there was room for them.
func (sets valueSets) add(t *schema.Table, columns []schema.ColumnID, values []schema.Value) (added, fits bool) {
	set := sets[fmt.Sprint(columns)]
	if set == nil {
		keyed := *t
		keyed.Key = columns
		set = &valueSet{change.NewBatch(&keyed), t, map[string]bool{}}
		sets[fmt.Sprint(columns)] = set
	}
	if set.of != t || set.Len() >= mostValues {
		return false, false
	}
	row, places := make([]schema.Value, len(t.Columns)), set.Table.KeyIndexes()
	for i, at := range places {
		row[at] = values[i]
	}
	key := string(appendKey(nil, row, places))
	added = !set.seen[key]
	if added {
		set.seen[key] = true
		set.Add(change.Load, change.Version{}, time.Time{}, row)
	}
	return added, true
}

// outdated reports whether some values are in the types of another version of the table.
func (sets valueSets) outdated(t *schema.Table) bool {
	for _, set := range sets {
		if set.of != t {
			return true
		}
	}
	return false
}

// Cascade implements change.Handler.
func (f *follower) Cascade(id schema.TableID, c change.Cascade) {
	t := f.tables[id]
	if t == nil {
		return
	}
	s := f.suspect(t, c.Link, c.Deleted)
	s.fresh = true
	f.suspectValues(t, c.Link, c.Old)
	if !c.Deleted && c.Link.OnUpdate == change.Follow && (c.New != nil || c.Old == nil) {
		f.expect(t, c.Link, c.New)
	}
}

func (f *follower) suspicionOf(t *table) *suspicion {
	s := f.suspected[t]
	if s == nil {
		s = &suspicion{old: valueSets{}, moved: valueSets{}, replayed: !f.surveyed}
		if f.unwritten == nil && len(f.suspected) == 0 {
			f.flushAt = time.Now().Add(flushEvery)
		}
		if t.Phase == Streaming && !t.Suspect {
			t.Since = time.Now()
		}
		f.suspected[t] = s
		f.touched[t] = true
		t.Suspect = true
	}
	return s
}

// suspect notes what a link does when a parent is deleted, or else updated.
func (f *follower) suspect(t *table, link change.Link, deleted bool) *suspicion {
	s := f.suspicionOf(t)
	if deleted && link.OnDelete == change.Follow {
		s.fresh, s.removes = s.fresh || !s.removes, true
		return s
	}
	for _, id := range link.Columns {
		if !slices.Contains(s.alters, id) {
			s.fresh, s.alters = true, append(s.alters, id)
		}
	}
	return s
}

// holds reports whether the table's live generation has a link's columns as the source types them.
func (t *table) holds(link change.Link) bool {
	return t.Live != nil && !link.Indirect && !slices.ContainsFunc(link.Columns, func(id schema.ColumnID) bool {
		at := t.Live.Table.Index(id)
		return at < 0 || t.Text[id] != "" || t.Live.Table.Columns[at].Type.Kind == schema.Number
	})
}

// suspectValues takes the values that children had, or nil if they are not known.
func (f *follower) suspectValues(t *table, link change.Link, values []schema.Value) {
	s := f.suspicionOf(t)
	if s.any {
		return
	}
	// Text that the source finds equal may differ in case, accents or trailing spaces.
	if values != nil && t.holds(link) && !slices.ContainsFunc(link.Columns, func(id schema.ColumnID) bool {
		return t.Live.Table.Columns[t.Live.Table.Index(id)].Type.Kind == schema.Text
	}) {
		if added, fits := s.old.add(t.Live.Table, link.Columns, values); fits {
			s.fresh = s.fresh || added
			return
		}
	}
	s.any = true
	s.fresh = true
	s.old = nil
}

// expect takes the values that children have been given, or nil if they are not known.
func (f *follower) expect(t *table, link change.Link, values []schema.Value) {
	moving := f.rekeyed(t, link.Columns, nil)
	if moving == nil {
		return
	}
	if values != nil && t.holds(link) {
		if _, fits := f.suspicionOf(t).moved.add(t.Live.Table, link.Columns, values); fits {
			return
		}
	}
	f.loseTrack(moving)
}

func (f *follower) loseTrack(tables []*table) {
	for _, t := range tables {
		f.invalidate(t, "a foreign key may have changed its rows' keys, and the new ones cannot be told")
	}
}

// rekeyed lists the tables in which rows may get new keys when some columns of a table change.
func (f *follower) rekeyed(t *table, columns []schema.ColumnID, above []*table) (tables []*table) {
	if slices.ContainsFunc(columns, t.Source.Table.IsKey) {
		tables = append(tables, t)
	}
	if !slices.Contains(above, t) {
		for _, c := range f.followers(t, columns) {
			tables = append(tables, f.rekeyed(c.table, c.link.Columns, append(above, t))...)
		}
	}
	return tables
}

// child is a table with one of its links.
type child struct {
	table *table
	link  change.Link
}

func (f *follower) childrenOf(parent *table) []child {
	if f.children == nil {
		f.children = map[schema.Name][]child{}
		for _, t := range f.tables {
			for _, link := range t.Source.Links {
				f.children[link.Parent] = append(f.children[link.Parent], child{t, link})
			}
		}
	}
	return f.children[parent.name()]
}

// refersTo reports whether the link refers to any of some columns of its parent.
func (c child) refersTo(parent *table, columns []schema.ColumnID) bool {
	return slices.ContainsFunc(parent.Source.Table.Columns, func(column schema.Column) bool {
		return slices.Contains(columns, column.ID) && change.Overlap(c.link.Referenced, []string{column.Name})
	})
}

// followers are the children that take the new values of some columns.
func (f *follower) followers(parent *table, columns []schema.ColumnID) []child {
	return slices.DeleteFunc(slices.Clone(f.childrenOf(parent)), func(c child) bool {
		return c.link.OnUpdate != change.Follow || !c.refersTo(parent, columns)
	})
}

// places finds the referenced columns in a version of the parent. It returns nil unless their values
// can stand for the child's.
func (c child) places(parent *schema.Table) []int {
	if !c.table.holds(c.link) || len(c.link.Referenced) != len(c.link.Columns) {
		return nil
	}
	var places []int
	for i, name := range c.link.Referenced {
		at := slices.IndexFunc(parent.Columns, func(column schema.Column) bool { return strings.EqualFold(column.Name, name) })
		if at < 0 {
			return nil
		}
		theirs, own := parent.Columns[at].Type, c.table.Live.Table.Columns[c.table.Live.Table.Index(c.link.Columns[i])].Type
		if theirs.Kind != own.Kind || theirs.Width() != own.Width() || theirs.Scale != own.Scale {
			return nil
		}
		places = append(places, at)
	}
	return places
}

// picked returns some values of a row, or nil if one is NULL, to which nothing refers.
func picked(row []schema.Value, places []int) []schema.Value {
	values := make([]schema.Value, len(places))
	for i, at := range places {
		values[i] = row[at]
		if row[at] == nil {
			return nil
		}
	}
	return values
}
