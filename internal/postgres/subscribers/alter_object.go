package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

func (s *statement) alterEnum(ctx context.Context) error {
	node := s.parsed.Clone().Node
	alter := node.GetAlterEnumStmt()
	enum := object{aType, syntax.RelationOf(alter.TypeName)}
	if alter.OldVal != "" { // RENAME VALUE
		return s.alterDependency(ctx, inStream, s.parsed.SQL, enum)
	}
	alter.SkipIfNewValExists = true
	sql, err := syntax.Deparse(node)
	if err != nil {
		return err
	}
	return s.alterDependency(ctx, beforeSource, sql, enum)
}

// alterDependency takes a change to a type, a schema or an extension, which bears on the tables that depend on it.
func (s *statement) alterDependency(ctx context.Context, when timing, sql string, what object) error {
	names, err := s.rehearsal.dependents(ctx, what)
	if err != nil {
		return err
	}
	tables, err := s.catalog.replicated(ctx, names)
	if err != nil {
		return err
	}
	if tables == nil && when == inStream {
		when = anyTime
	}
	it := s.add(when, tables...)
	cascades := s.parsed.Node.GetDropStmt().GetBehavior() == pg.DropBehavior_DROP_CASCADE
	for _, n := range s.topology.Subscribers {
		has, err := s.catalog.has(ctx, n, what)
		if err != nil {
			return err
		}
		if has && (!cascades || slices.ContainsFunc(tables, func(t *table) bool { return t.replicas[n] != nil })) {
			it.on[n] = ddl{sql: sql}
		}
	}
	if when == inStream && !cascades {
		s.lockOutWriters(tables)
	}
	return nil
}

// alterFunction takes the replacement or the drop of a function. That changes which rows a check
// accepts, and what a generated column holds, if they call it.
func (s *statement) alterFunction(ctx context.Context, st syntax.Statement, function *pg.RangeVar, named ...object) error {
	names, err := s.rehearsal.callers(ctx, function.Relname)
	if err != nil {
		return err
	}
	tables, err := s.catalog.replicated(ctx, names)
	if err != nil {
		return err
	}
	if err := s.forward(ctx, anyTime, st, named...); err != nil {
		return err
	}
	if len(tables) > 0 {
		it := s.lastItem()
		it.timing = inStream
		it.tables = append(it.tables, tables...)
		it.tolerable = false
		s.lockOutWriters(tables)
	}
	return nil
}

// lockOutWriters is for a statement that changes what the rows of some tables mean and does not lock them. A
// row of the old meaning could otherwise commit after the signal.
func (s *statement) lockOutWriters(tables []*table) {
	for _, t := range tables {
		renamed := s.catalog.loaded[t.name] != t // and so locked already
		if !t.dropped && !t.isNew && !renamed {
			s.tx.plan.Opening = append(s.tx.plan.Opening, "LOCK TABLE "+ident(t.name)+" IN SHARE MODE")
		}
	}
}

// alterPublication has the publication's subscribers follow. A table that they are to copy must be there, and empty.
func (s *statement) alterPublication(ctx context.Context, alter *pg.AlterPublicationStmt) error {
	if len(alter.Pubobjects) == 0 {
		return nil
	}
	for _, l := range s.topology.Source.SubscriptionsTo(alter.Pubname) {
		s.tx.refresh(l)
		if alter.Action == pg.AlterPublicationAction_AP_DropObjects {
			continue
		}
		for _, added := range alter.Pubobjects {
			published := added.GetPublicationObjSpec().Pubtable
			if published == nil {
				return fmt.Errorf("instep cannot tell which tables this would send to %s\n  add the tables by name", l)
			}
			t, err := s.catalog.find(ctx, published.Relation)
			if err != nil {
				return err
			}
			if t == nil { // the source refuses it
				continue
			}
			if err := checkCanCopy(ctx, l, t, published); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkCanCopy refuses to publish a table of which the subscription would not end up with an exact copy.
func checkCanCopy(ctx context.Context, l *topology.Link, t *table, published *pg.PublicationTable) error {
	if r := t.replicas[l.To]; r != nil {
		if !t.isNew && (r.delivery.Listed || r.delivery.Partial) {
			return fmt.Errorf("%s has a column list or a row filter for %s, and a change of those sends it no existing rows\n"+
				"  take the table out, empty it there, and add it again", l, t.name)
		}
		return nil
	}
	there, err := readShape(ctx, l.To.Pool, t.name)
	if err != nil {
		return err
	}
	for _, c := range t.source.Columns {
		if there.column(c.Name) == nil && (published.Columns == nil || slices.Contains(syntax.Words(published.Columns), c.Name)) {
			return fmt.Errorf("%s would stop, since it has no table %s with a column %s\n  create that there first", l, t.name, c.Name)
		}
	}
	if t.source.Identity != "" && there.Identity == "" {
		return fmt.Errorf("%s would stop at an update, since its table %s has no key\n  give it the source's", l, t.name)
	}
	filled, err := hasRows(ctx, l.To.Pool, t.name)
	if err != nil {
		return err
	}
	if filled {
		return fmt.Errorf("%s would copy %s into a table that has rows\n  empty that first", l, t.name)
	}
	return nil
}
