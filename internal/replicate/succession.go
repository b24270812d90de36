package replicate

import (
	"slices"

	"instep/internal/schema"
)

// succession is a dropped table whose name another has taken in the same transaction. An Atomic sink
// gets the dropped one's last changes at the next commit, still under that name. The heir then shows
// them until it is loaded, and they are set aside.
type succession struct {
	dropped, heir *table
}

// standIn puts the dropped table in its heir's place among a commit's tables.
func (s succession) standIn(tables []Standing) {
	i := slices.IndexFunc(tables, func(t Standing) bool { return t.ID == s.heir.Source.Table.ID })
	if i >= 0 && tables[i].Live == nil {
		tables[i] = Standing{ID: s.dropped.Source.Table.ID, Shown: s.dropped.Shown, Live: s.dropped.Live, Current: true}
	}
}

// endSuccessions comes once a commit has been prepared.
func (f *follower) endSuccessions(faults map[schema.TableID]error) error {
	for _, s := range f.successions {
		t := s.dropped
		if faults[t.Source.Table.ID] == nil && s.heir.Live == nil {
			t.Shown = t.Live
			s.heir.Shown = f.restyled(s.heir, t.Live)
		}
		t.Live = nil
		if err := f.setAside(t); err != nil {
			return err
		}
	}
	f.successions = nil
	return nil
}
