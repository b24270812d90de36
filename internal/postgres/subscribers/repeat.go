package subscribers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// repeat is an UPDATE or a DELETE as the subscribers would run it. They must if a shadow absorbs it on
// the source, since its rows are then not logged. That is known only once the transaction has been planned.
type repeat struct {
	item     *item
	obstacle error
}

// offerRepeat notes how the subscribers could repeat the statement, if it is one of those.
func (s *statement) offerRepeat(ctx context.Context) error {
	st := s.parsed
	if st.Modified() == nil {
		return nil
	}
	t, err := s.catalog.find(ctx, st.Modified())
	if err != nil || t == nil || !t.replicated() {
		return err
	}
	r := &repeat{item: &item{place: s.place, timing: inStream, tables: []*table{t}, statement: st, on: map[*topology.Node]ddl{}}}
	s.tx.repeats[s.place] = r
	change, unreadable := st.RowChange()
	if unreadable != nil || t.unmanaged != "" {
		r.obstacle = cmp.Or(unreadable, errors.New(t.unmanaged))
		return nil
	}
	for _, expression := range change.Expressions() {
		repeatable, err := s.rehearsal.repeatable(ctx, expression)
		if err != nil {
			return err
		}
		if !repeatable {
			r.obstacle = errors.New("it does not give the same values on every server")
		}
	}
	if slices.ContainsFunc(change.Assignments, func(a syntax.Assignment) bool { return a.Value == nil }) {
		r.obstacle = errors.New("a default may not give the same values on every server")
	}
	for n, replica := range t.replicas {
		wanted, obstacle := replica.wants(t, change, syntax.Columns(st.Node))
		const feedsSQL = "SELECT count(DISTINCT srsubid) > 1 FROM pg_subscription_rel WHERE srrelid IN (TABLE kin)"
		shared, err := postgres.Holds(ctx, n.Pool, kinSQL+feedsSQL, ident(t.name))
		if err != nil {
			return err
		}
		if wanted && shared {
			obstacle = "has another publisher's rows in that table too"
		}
		if obstacle != "" {
			r.obstacle = fmt.Errorf("%s %s", n.Name, obstacle)
		}
		if wanted {
			r.item.on[n] = ddl{sql: st.SQL}
		}
	}
	r.item.settings, err = s.rehearsal.settings(ctx)
	return err
}

// wants reports whether a replica would be sent the rows of a change, or says why repeating that would give it others.
func (r *replica) wants(t *table, change *syntax.RowChange, read []string) (wanted bool, obstacle string) {
	has := func(column string) bool { return r.shape.column(column) != nil }
	lacks := func(column string) bool { return t.source.column(column) != nil && !has(column) }
	isOld := func(column string) bool { return !slices.Contains(t.added, column) }
	assigned := change.Assigned()
	switch {
	case change.Deletes && r.delivery.NoDeletes, !change.Deletes && r.delivery.NoUpdates:
		return false, ""
	case !change.Deletes && r.delivery.Partial && slices.ContainsFunc(assigned, isOld):
		return false, "has only some rows, and it might change which"
	case !change.Deletes && !slices.ContainsFunc(assigned, has):
		return false, ""
	case slices.ContainsFunc(slices.Concat(assigned, read), lacks):
		return false, "lacks one of its columns"
	case r.delivery.NoUpdates || r.delivery.NoDeletes:
		return false, "is not sent every kind of change, and so may have other rows"
	}
	return true, ""
}

// repeatAbsorbed has the subscribers run the DML at some places, in the stream.
func (tx *transaction) repeatAbsorbed(places []int) {
	for _, place := range places {
		if r := tx.repeats[place]; r != nil {
			tx.items = append(tx.items, r.item)
		}
	}
	tx.writes = slices.DeleteFunc(tx.writes, func(place int) bool { return slices.Contains(places, place) })
	slices.SortStableFunc(tx.items, func(a, b *item) int { return cmp.Compare(a.place, b.place) })
}
