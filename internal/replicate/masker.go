package replicate

import (
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// masker applies the copy's mask to its tables as they change. It carries exclusions over to whatever
// takes a table's rows: a successor, a detached partition, a table that is shaped like it. See package mask.
type masker struct {
	mask     mask.Mask
	typing   typing.Rules
	isLog    bool
	tables   *running.Tables
	unsaved  *running.Unsaved
	vacated  *vacatedNames
	reporter progress.Reporter

	inherited map[schema.TableID]state.InheritedExclusions
	// catalog is the source's tables when the stream began, until the stream has caught up with it.
	catalog map[schema.TableID]*schema.Table
	// catalogOriginals are those of them with excluded columns, for the whole run.
	catalogOriginals mask.Originals
}

func (m *masker) setCatalog(tables []change.Definition) {
	m.catalog = map[schema.TableID]*schema.Table{}
	for _, d := range tables {
		m.catalog[d.Table.ID] = d.Table
	}
	m.catalogOriginals = mask.OriginalsIn(tables, m.mask.Exclude)
}

func (m *masker) forgetCatalog() { m.catalog = nil }

// apply derives from a table's definition what is copied, or what its problem is, and takes excluded
// columns out of what is shown.
func (m *masker) apply(t *running.Table) {
	m.updateMarks(t)
	s := &t.State
	s.Copied, t.Problem = mask.Apply(s.Source.Table, s.Excluded, s.Text)
	s.Copied = m.typing.Under(s.Mapping).Apply(s.Copied, s.Text)
	if s.Source.Problem != "" {
		t.Problem = s.Source.Problem
	}
	if s.Shown == nil && !t.IsStreaming() {
		known := m.originalsBesides(t).With(s.Source.Table, s.Excluded)
		if pattern := known.UnmatchedFor(s.Copied, m.mask.Exclude); pattern != "" {
			t.Problem = mask.UnmatchedProblem(pattern) + "; " + mask.UnmatchedAdvice
		}
	}
	if s.Rewound {
		t.Problem = "schema rewind: it keeps what it had before the source was restored; " +
			"to load it again, run: instep resync PIPELINE " + t.Name().String()
	}
	s.Shown = m.forReaders(t, s.Shown)
}

func (m *masker) updateMarks(t *running.Table) {
	s := &t.State
	source := s.Source.Table
	// The stream may be behind a rename that makes a column excluded.
	versions := []*schema.Table{source}
	if later := m.catalog[source.ID]; later != nil {
		versions = append(versions, later)
	}
	if previous := m.vacated.lastHolder(source.Name); previous != nil && previous.ID() != source.ID {
		s.Excluded = s.Excluded.Clone()
		s.Excluded.MarkByName(source, previous.Excluded.ByName(previous.Source.Table))
		s.Text = s.Text.Clone()
		s.Text.MarkByName(source, previous.Text.ByName(previous.Source.Table))
	}
	s.Excluded = s.Excluded.Update(m.mask.Exclude, versions...)
	s.Text = s.Text.Update(m.mask.Text, versions...)
}

// forReaders returns an earlier generation as it may be shown now: under the table's name, and
// without excluded columns. It may return nil.
func (m *masker) forReaders(t *running.Table, g *contract.Generation) *contract.Generation {
	if g == nil || m.isLog && g.Table.Name != t.Name() {
		return nil
	}
	excluded := mask.Marks{}.Update(m.mask.Exclude, g.Table)
	if g.Table.ID == t.ID() {
		maps.Copy(excluded, t.State.Excluded)
		afresh := *g
		afresh.Excluded = nil // a column may have been let in again
		g = &afresh
	}
	return mask.WithoutExcluded(g, excluded).Renamed(t.Name())
}

// holdBack excludes the columns of a table's next version that would be copied for the first time, and
// stand for excluded ones. Unsure says that the source cannot tell which of them were renamed.
func (m *masker) holdBack(t *running.Table, next *schema.Table, unsure bool) {
	patterns := m.mask.Exclude
	if len(patterns) == 0 {
		return
	}
	s := &t.State
	copied := s.HasCopied(next.ID)
	if previous := m.vacated.lastHolder(next.Name); previous != nil && s.Copied == nil {
		copied = previous.HasCopied(next.ID)
	}
	excluded := s.Excluded.Update(patterns, next)
	if !slices.ContainsFunc(next.Columns, func(c schema.Column) bool { return excluded[c.ID] == "" && !copied(c) }) {
		return
	}
	known := m.originalsBesides(t)
	if unsure {
		known = known.With(s.Source.Table, s.Excluded)
	}
	// A table that is new, or has lost a mark to a change of the patterns, is judged as a whole.
	unsure = unsure || s.Shown == nil || len(s.Excluded.Update(patterns)) < len(s.Excluded)
	held := known.HoldBack(next, excluded, copied, unsure, patterns)
	for _, c := range next.Columns {
		if held[c.ID] != "" {
			excluded[c.ID] = held[c.ID]
			m.reporter.Say(t.Name(), s.Phase, "its column %s is held back, since it looks like the excluded %s; %s",
				c.Name, held[c.ID], mask.LetInAdvice(next, c))
		}
	}
	s.Excluded = excluded
}

// originalsBesides returns every other table that is known to have exclusions, or to have had them.
func (m *masker) originalsBesides(except *running.Table) mask.Originals {
	if len(m.mask.Exclude) == 0 {
		return nil
	}
	var others []*state.Table
	for t := range m.tables.All() {
		if t != except {
			others = append(others, &t.State)
		}
	}
	return slices.Concat(m.catalogOriginals, state.Originals(others, m.inherited))
}

// keepExclusions stores those of a table that is no longer followed, in case it or a partition of it comes back.
func (m *masker) keepExclusions(t *running.Table) {
	m.storeInherited(t.ID(), state.InheritedExclusions{ByID: t.State.Excluded, Table: t.State.Source.Table})
	m.passToDetached(t, nil)
}

// passToDetached stores a table's exclusions for those of its partitions that are not among the remaining.
func (m *masker) passToDetached(t *running.Table, remaining []schema.TableID) {
	s := &t.State
	if len(s.Excluded) == 0 || slices.Equal(s.Source.Parts, remaining) {
		return
	}
	for _, id := range s.Source.Parts {
		if !slices.Contains(remaining, id) {
			m.storeInherited(id, state.InheritedExclusions{ByName: s.Excluded.ByName(s.Source.Table)})
		}
	}
}

func (m *masker) storeInherited(id schema.TableID, exclusions state.InheritedExclusions) {
	if len(exclusions.ByID)+len(exclusions.ByName) > 0 {
		m.inherited[id] = exclusions
		m.unsaved.PutUrgent(state.InheritedKey(id), state.Encode(&exclusions))
	}
}

// takeInherited returns the exclusions that a table which is new to the copy brings with it, and has their record removed.
func (m *masker) takeInherited(source *schema.Table) mask.Marks {
	excluded := mask.Marks{}
	if stored, ok := m.inherited[source.ID]; ok {
		maps.Copy(excluded, stored.ByID)
		excluded.MarkByName(source, stored.ByName)
		delete(m.inherited, source.ID)
		m.unsaved.Records[state.InheritedKey(source.ID)] = ""
	}
	for t := range m.tables.All() { // a partition may be defined before its parent is defined without it
		if parent := &t.State; len(parent.Excluded) > 0 && slices.Contains(parent.Source.Parts, source.ID) {
			excluded.MarkByName(source, parent.Excluded.ByName(parent.Source.Table))
		}
	}
	return excluded
}
