package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// drop takes a DROP of anything. A subscriber is given the objects that it has.
func (o *Orderer) drop(ctx context.Context, st syntax.Statement) error {
	drop := st.Node.GetDropStmt()
	without := func(objects []*pg.Node) (string, error) {
		node := st.Clone().Node
		node.GetDropStmt().Objects, node.GetDropStmt().MissingOk = objects, true
		return syntax.Deparse(node)
	}
	if drop.RemoveType == pg.ObjectType_OBJECT_TABLE {
		return o.dropTables(ctx, drop.Objects, without)
	}
	for _, dropped := range drop.Objects {
		sql, err := without([]*pg.Node{dropped})
		if err != nil {
			return err
		}
		switch what := objectOf(drop.RemoveType, dropped); {
		case drop.RemoveType == pg.ObjectType_OBJECT_INDEX:
			err = o.dropIndex(ctx, what.name, sql)
		case drop.Behavior == pg.DropBehavior_DROP_CASCADE && slices.Contains([]kind{aType, aSchema, anExtension}, what.kind):
			err = o.alterContainer(ctx, at, sql, what)
		case what.kind == aFunction:
			parsed, _ := syntax.Parse(sql) // it has just been written
			err = o.alterFunction(ctx, parsed[0], what.name, what)
		case what.kind != "":
			parsed, _ := syntax.Parse(sql) // it has just been written
			err = o.forward(ctx, whenever, parsed[0], what)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropTables keeps a statement's tables together, since they may refer to each other.
func (o *Orderer) dropTables(ctx context.Context, objects []*pg.Node, write func([]*pg.Node) (string, error)) error {
	var tables, parents []*table
	class := after
	shares := map[*Node][]*pg.Node{}
	for _, dropped := range objects {
		t, err := o.find(ctx, syntax.RelationOf(dropped.GetList().GetItems()))
		if err != nil {
			return err
		} else if t == nil {
			continue
		}
		if err := o.checkRowsLeave(ctx, t); err != nil {
			return err
		}
		parent, diverts, err := o.parentOf(ctx, t)
		if err != nil {
			return err
		} else if parent != nil {
			parents = append(parents, parent)
		}
		if diverts {
			class = at
		}
		tables, t.dropped = append(tables, t), true
		for n := range t.replicas {
			shares[n] = append(shares[n], dropped)
		}
		for _, entry := range t.slony {
			if entry.Origin != o.fleet.Source.slonyID(entry.Schema) {
				return fmt.Errorf("this change could stop a replica: %s", t.exposure)
			}
			o.order.Opening = append([]string{entry.leave()}, o.order.Opening...)
			o.note("%s is first taken out of its Slony-I set", t.Name)
		}
	}
	it := o.add(class, tables...)
	it.models = parents
	for n, objects := range shares {
		sql, err := write(objects)
		it.on[n] = (piece{sql: sql})
		if err != nil {
			return err
		}
	}
	return nil
}

type index struct {
	table  *table // nil if it is no index
	unique bool
}

func (o *Orderer) indexOf(ctx context.Context, name *pg.RangeVar) (i index, err error) {
	type row struct {
		schema.Name
		Unique bool
	}
	rows, err := postgres.Rows[row](ctx, o.stage, `SELECT nspname::text, relname::text, indisunique FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indrelid
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE indexrelid = to_regclass($1) AND relkind IN ('r', 'p')`, syntax.Written(name))
	if err != nil || len(rows) == 0 {
		return i, postgres.Explained(err)
	}
	i.unique = rows[0].Unique
	i.table, err = o.load(ctx, rows[0].Name)
	return i, err
}

func (o *Orderer) dropIndex(ctx context.Context, name *pg.RangeVar, sql string) error {
	index, err := o.indexOf(ctx, name)
	if err != nil {
		return err
	}
	t := index.table
	if t == nil {
		parsed, _ := syntax.Parse(sql) // it has just been written
		return o.forward(ctx, whenever, parsed[0], object{aRelation, name})
	}
	c := whenever
	if t.anywhere(func(s *shape) bool { return s.Identity == name.Relname }) && !o.current.Concurrently() {
		c = at
	} else if index.unique {
		c = before
	}
	it := o.add(c, t)
	for n := range t.replicas {
		p := piece{sql: sql}
		definitions, err := postgres.Texts(ctx, n.Pool, "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indexrelid = to_regclass($1)", postgres.Ident(t.Schema, name.Relname))
		if err != nil {
			return err
		}
		for _, definition := range definitions {
			p.undo = &Undo{definition, "to_regclass(" + postgres.EscapedLiteral(postgres.Ident(t.Schema, name.Relname)) + ") IS NULL"}
		}
		it.on[n] = p
	}
	return checkSlonyKey(t, name.Relname)
}

func checkSlonyKey(t *table, name string) error {
	if t != nil && slices.ContainsFunc(t.slony, func(entry slonyTable) bool { return entry.Key == name }) {
		return fmt.Errorf("the rows of %s are found by the index %s in its Slony-I set\n  take the table out of the set first, and add it again with its new key", t.Name, name)
	}
	return nil
}
