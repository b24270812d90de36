package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// drop takes a DROP of anything. A subscriber is given the objects that it has.
func (s *statement) drop(ctx context.Context) error {
	drop := s.parsed.Node.GetDropStmt()
	if drop.RemoveType == pg.ObjectType_OBJECT_TABLE {
		return s.dropTables(ctx, drop.Objects)
	}
	for _, dropped := range drop.Objects {
		if err := s.dropObject(ctx, drop, dropped); err != nil {
			return err
		}
	}
	return nil
}

// dropIfExists writes a DROP again, with IF EXISTS and for only some of its objects.
func dropIfExists(drop syntax.Statement, objects ...*pg.Node) (string, error) {
	node := drop.Clone().Node
	node.GetDropStmt().Objects = objects
	node.GetDropStmt().MissingOk = true
	return syntax.Deparse(node)
}

func (s *statement) dropObject(ctx context.Context, drop *pg.DropStmt, dropped *pg.Node) error {
	sql, err := dropIfExists(s.parsed, dropped)
	if err != nil {
		return err
	}
	what := objectOf(drop.RemoveType, dropped)
	if what.kind == "" {
		return nil
	}
	if drop.Behavior == pg.DropBehavior_DROP_CASCADE && slices.Contains([]kind{aType, aSchema, anExtension}, what.kind) {
		return s.alterDependency(ctx, inStream, sql, what)
	}
	if drop.RemoveType == pg.ObjectType_OBJECT_INDEX {
		t, unique, err := s.catalog.tableOfIndex(ctx, what.name)
		if err != nil {
			return err
		}
		if t != nil {
			return s.dropIndex(ctx, t, what.name.Relname, unique, sql)
		}
	}
	parsed, err := syntax.Parse(sql)
	if err != nil {
		return err
	}
	if what.kind == aFunction {
		return s.alterFunction(ctx, parsed[0], what.name, what)
	}
	return s.forward(ctx, anyTime, parsed[0], what)
}

// dropTables keeps a statement's tables together, since they may refer to each other.
func (s *statement) dropTables(ctx context.Context, objects []*pg.Node) error {
	var tables, parents []*table
	when := afterSource
	objectsOn := map[*topology.Node][]*pg.Node{}
	for _, dropped := range objects {
		t, err := s.catalog.find(ctx, syntax.RelationOf(dropped.GetList().GetItems()))
		if err != nil {
			return err
		}
		if t == nil {
			continue
		}
		if err := s.catalog.checkRowsLeave(ctx, t); err != nil {
			return err
		}
		parent, hasDefault, err := s.catalog.parentOf(ctx, t)
		if err != nil {
			return err
		}
		if parent != nil {
			parents = append(parents, parent)
		}
		if hasDefault {
			when = inStream
		}
		t.dropped = true
		tables = append(tables, t)
		for n := range t.replicas {
			objectsOn[n] = append(objectsOn[n], dropped)
		}
		if err := s.dropFromSlonySets(t); err != nil {
			return err
		}
	}
	it := s.add(when, tables...)
	it.models = parents
	for n, objects := range objectsOn {
		sql, err := dropIfExists(s.parsed, objects...)
		if err != nil {
			return err
		}
		it.on[n] = ddl{sql: sql}
	}
	return nil
}

func (s *statement) dropFromSlonySets(t *table) error {
	for _, entry := range t.slony {
		if entry.Origin != s.topology.Source.SlonyID(entry.Schema) {
			return fmt.Errorf("this change could stop a replica: %s", t.unmanaged)
		}
		s.tx.plan.Opening = slices.Insert(s.tx.plan.Opening, 0, entry.dropFromSetSQL())
		s.note("%s is first taken out of its Slony-I set", t.name)
	}
	return nil
}

func (s *statement) dropIndex(ctx context.Context, t *table, index string, unique bool, sql string) error {
	when := anyTime
	if t.isIdentity(index) && !s.parsed.Concurrently() {
		when = inStream
	} else if unique {
		when = beforeSource
	}
	it := s.add(when, t)
	quoted := postgres.Ident(t.name.Schema, index)
	for n := range t.replicas {
		definitions, err := postgres.Texts(ctx, n.Pool,
			"SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indexrelid = to_regclass($1)", quoted)
		if err != nil {
			return err
		}
		d := ddl{sql: sql}
		if len(definitions) > 0 {
			d.undo = &Undo{SQL: definitions[0], If: "to_regclass(" + postgres.EscapedLiteral(quoted) + ") IS NULL"}
		}
		it.on[n] = d
	}
	return checkSlonyKey(t, index)
}
