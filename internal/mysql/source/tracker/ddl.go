package tracker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
	"instep/internal/schema"
)

// ddl is one statement while it is applied to the tables.
type ddl struct {
	tables    *Tracker
	handler   change.Handler
	statement *Statement
	at        binlog.Position
}

// ApplyDDL follows a statement of the transaction at a position.
func (tr *Tracker) ApplyDDL(ctx context.Context, h change.Handler, s *Statement, at binlog.Position) error {
	d := ddl{tables: tr, handler: h, statement: s, at: at}
	return d.apply(ctx)
}

func (d ddl) apply(ctx context.Context) error {
	ts, ignore := withoutModifiers(d.statement.Tokens)
	if at := ts.Find("TEMPORARY"); at > 0 && at <= 3 && ts.At(at+1).IsAny("TABLE", "TABLES") {
		return nil
	}
	scope := d.tables.scope
	destroys := ts.HasPrefix("DROP") || ts.HasPrefix("CREATE", "OR", "REPLACE")
	var names []schema.Name
	for _, object := range syntax.Objects(ts, d.statement.Database) {
		if object.Type == "DATABASE" && destroys {
			return d.dropDatabase(scope.Fold(object.Name).Schema)
		}
		if object.Type == "TABLE" {
			names = append(names, scope.Fold(object.Name))
		}
	}
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		d.tables.changedAt[name] = d.at
		if scope.Wants(name) || len(d.tables.Children(name)) > 0 {
			d.tables.requestScan()
		}
	}
	if err := d.applyToTables(ctx, ts, names); err != nil {
		return err
	}
	for _, name := range names {
		switch t := d.tables.byName[name]; {
		case t == nil:
		case d.statement.unclear != "":
			if err := d.tables.MarkUnsure(d.handler, t, d.statement.unclear); err != nil {
				return err
			}
		case ignore:
			d.handler.Doubt(t.ID, "ALTER IGNORE TABLE may have removed rows")
		}
	}
	return nil
}

// withoutModifiers takes out the words that MariaDB allows around a table's name, and reports whether one was IGNORE.
func withoutModifiers(ts syntax.Tokens) (_ syntax.Tokens, ignore bool) {
	if !ts.At(0).IsAny("ALTER", "RENAME") {
		return ts, false
	}
	rest := ts[1:]
	for ; rest.At(0).IsAny("ONLINE", "IGNORE"); rest = rest[1:] {
		ignore = ignore || rest.HasPrefix("IGNORE")
	}
	if !rest.At(0).IsAny("TABLE", "TABLES") {
		return ts, false
	}
	body := rest[1:].Skip("IF", "EXISTS")
	ts = slices.Concat(ts[:1], rest[:1])
	for len(body) > 0 {
		_, n := body.Name("")
		ts = append(ts, body[:n]...)
		body = body[n:].Skip("NOWAIT")
		if body.HasPrefix("WAIT") {
			body = body.From(2)
		}
		if ts[0].Is("ALTER") || len(body) == 0 {
			break
		}
		ts = append(ts, body[0])
		body = body[1:]
	}
	return append(ts, body...), ignore
}

func (d ddl) applyToTables(ctx context.Context, ts syntax.Tokens, names []schema.Name) error {
	if ts.HasPrefix("RENAME") {
		return d.rename(ctx, names)
	}
	if alter := syntax.ParseAlter(ts, d.statement.Database, d.statement.dialect.Mode); alter != nil {
		return d.alter(ctx, alter, names[0])
	}
	for _, name := range names {
		var err error
		switch t := d.tables.byName[name]; {
		case t == nil, ts.Find("IF", "NOT", "EXISTS") >= 0:
		case ts.HasPrefix("TRUNCATE"):
			err = d.handler.Truncate(t.ID)
		case ts.HasPrefix("CREATE", "OR", "REPLACE") && name == names[0] && ts.At(3).Is("TABLE"):
			err = d.dropAndHoldName(t)
		case ts.HasPrefix("DROP") && d.statement.session.Unchecked: // as in pt-online-schema-change's drop_swap, or a dump
			err = d.dropAndHoldName(t)
		case ts.HasPrefix("DROP"):
			err = d.tables.drop(d.handler, t)
		default:
			err = d.tables.MarkUnsure(d.handler, t, "it was created anew")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d ddl) dropDatabase(database string) error {
	d.tables.changedAt[schema.Name{Schema: database}] = d.at
	for name, t := range d.tables.byName {
		if name.Schema != database {
			continue
		}
		if err := d.tables.drop(d.handler, t); err != nil {
			return err
		}
	}
	return nil
}

func (d ddl) alter(ctx context.Context, alter *syntax.Alter, name schema.Name) error {
	if slices.ContainsFunc(alter.Clauses, dropsTemporaryKey) {
		before := d.tables.links()
		defer func() {
			for t, known := range before {
				t.cascadeNewLinks(d.handler, known)
			}
		}()
	}
	if t := d.tables.byName[name]; t != nil {
		if err := d.redefine(ctx, t, t.Shape.Alter(alter, d.statement.dialect), d.statement.ddlContext()); err != nil {
			return err
		}
	}
	if err := d.alterParent(name, alter); err != nil {
		return err
	}
	for _, c := range alter.Clauses {
		if err := d.exchangePartition(c); err != nil {
			return err
		}
	}
	newName := d.tables.scope.Fold(alter.NewName())
	if newName == name {
		return nil
	}
	return d.rename(ctx, []schema.Name{name, newName})
}

// dropsTemporaryKey reports whether a clause is apply's, which gives a foreign key its real name after a
// swap. The key came with the shadow, and on MariaDB the application has been writing since.
func dropsTemporaryKey(c syntax.Clause) bool {
	return c.Tokens.HasPrefix("DROP", "FOREIGN", "KEY") && strings.HasPrefix(c.Tokens.At(3).Value(), "instep_")
}

// exchangePartition gives up on the other table, if a clause exchanges a partition with one or makes a partition of one.
func (d ddl) exchangePartition(c syntax.Clause) error {
	at := c.Tokens.Find("TABLE")
	if at < 0 {
		return nil
	}
	written, _ := c.Tokens[at+1:].Name(d.statement.Database)
	other := d.tables.scope.Fold(written)
	d.tables.changedAt[other] = d.at
	if t := d.tables.byName[other]; t != nil {
		return d.tables.MarkUnsure(d.handler, t, "it was exchanged with a partition")
	}
	return nil
}

// redefine announces what a change has made of a table.
func (d ddl) redefine(ctx context.Context, t *Table, o shape.Outcome, how value.DDLContext) error {
	evidence := schema.Evidence{Doubt: o.Doubt, Fill: map[schema.ColumnID]schema.Value{}}
	for _, added := range o.Added {
		fill, known, err := d.tables.charsets.Fill(ctx, added, how)
		if err != nil {
			return err
		}
		if known {
			evidence.Fill[added.Column.ID] = fill
		}
	}
	d.tables.scope.FoldLinks(o.Table)
	t.Shape = o.Table
	t.Unsure = cmp.Or(t.Unsure, o.Unsure)
	return d.tables.define(d.handler, t, evidence)
}

// alterParent keeps the links to a table, wanted or not, in line with its columns and its own links.
func (d ddl) alterParent(parent schema.Name, alter *syntax.Alter) error {
	renames := shape.Renames(alter)
	copied := d.tables.byName[parent] != nil
	var keys []shape.ForeignKey
	for _, c := range alter.Clauses {
		if !copied && c.Tokens.Find("FOREIGN", "KEY") >= 0 && c.Tokens.HasPrefix("ADD") {
			key := shape.ParseForeignKey(c.Tokens, parent.Schema)
			key.Link.Parent = d.tables.scope.Fold(catalog.SQLName(key.Link.Parent))
			keys = append(keys, key)
		}
	}
	return d.tables.editLinks(d.handler, func(link change.Link) []change.Link {
		if link.Parent != parent {
			return []change.Link{link}
		}
		link.Referenced = slices.Clone(link.Referenced)
		for i, column := range link.Referenced {
			link.Referenced[i] = cmp.Or(renames[strings.ToLower(column)], column)
		}
		links := []change.Link{link}
		for _, key := range keys {
			if far, ok := shape.Through(link, key.Link, key.Names); ok {
				links = append(links, far)
			}
		}
		return links
	})
}
