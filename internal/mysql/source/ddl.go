package source

import (
	"cmp"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
	"instep/internal/schema"
)

// plain takes out the words that MariaDB allows around a table's name, and reports whether one was IGNORE.
func plain(ts syntax.Tokens) (_ syntax.Tokens, ignore bool) {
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
		ts, body = append(ts, body[:n]...), body[n:].Skip("NOWAIT")
		if body.HasPrefix("WAIT") {
			body = body.From(2)
		}
		if ts[0].Is("ALTER") || len(body) == 0 {
			break
		}
		ts, body = append(ts, body[0]), body[1:]
	}
	return append(ts, body...), ignore
}

func (st *stream) ddl(s *statement, h change.Handler) error {
	ts, ignore := plain(s.tokens)
	if at := ts.Find("TEMPORARY"); at > 0 && at <= 3 && ts.At(at+1).IsAny("TABLE", "TABLES") {
		return nil
	}
	var names []schema.Name
	for _, object := range syntax.Objects(ts, s.database) {
		replaces := ts.HasPrefix("DROP") || ts.HasPrefix("CREATE", "OR", "REPLACE")
		if object.Type == "DATABASE" && replaces {
			return st.dropDatabase(h, st.source.nameOf(object.Name).Schema)
		} else if object.Type == "TABLE" {
			names = append(names, st.source.nameOf(object.Name))
		}
	}
	for _, name := range names {
		st.tables.changedAt[name] = st.tx.name.end
		if st.source.wanted(name) || len(st.tables.childrenOf(name)) > 0 {
			signal(st.nudges)
		}
	}
	if len(names) == 0 {
		return nil
	}
	if err := st.tableDDL(s, ts, names, h); err != nil {
		return err
	}
	for _, name := range names {
		t := st.tables.byName[name]
		if t != nil && s.puzzle != "" {
			if err := st.lose(h, t, s.puzzle); err != nil {
				return err
			}
		} else if t != nil && ignore {
			h.Doubt(t.id, "ALTER IGNORE TABLE may have removed rows")
		}
	}
	return nil
}

func (st *stream) tableDDL(s *statement, ts syntax.Tokens, names []schema.Name, h change.Handler) error {
	if ts.HasPrefix("RENAME") {
		return st.rename(s, names, h)
	}
	if alter := syntax.ParseAlter(ts, s.database, s.dialect.Mode); alter != nil {
		return st.alter(s, alter, names, h)
	}
	for _, name := range names {
		var err error
		switch t := st.tables.byName[name]; {
		case t == nil, ts.Find("IF", "NOT", "EXISTS") >= 0:
		case ts.HasPrefix("TRUNCATE"):
			err = h.Truncate(t.id)
		case ts.HasPrefix("CREATE", "OR", "REPLACE") && name == names[0] && ts.At(3).Is("TABLE"):
			err = st.vacate(h, t)
		case ts.HasPrefix("DROP") && s.session.Unchecked: // as in pt-online-schema-change's drop_swap, or a dump
			err = st.vacate(h, t)
		case ts.HasPrefix("DROP"):
			err = st.tables.drop(h, t)
		default:
			err = st.lose(h, t, "it was created anew")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (st *stream) dropDatabase(h change.Handler, database string) error {
	st.tables.changedAt[schema.Name{Schema: database}] = st.tx.name.end
	for name, t := range st.tables.byName {
		if name.Schema == database {
			if err := st.tables.drop(h, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (st *stream) alter(s *statement, alter *syntax.Alter, names []schema.Name, h change.Handler) error {
	name, newName := names[0], st.source.nameOf(alter.NewName())
	if slices.ContainsFunc(alter.Clauses, dropsStandIn) {
		defer st.tables.suspectNewLinks(h)()
	}
	if t := st.tables.byName[name]; t != nil {
		if err := st.settleOn(h, t, t.shape.Alter(alter, s.dialect), s.occasion()); err != nil {
			return err
		}
	}
	if err := st.alterParent(h, name, alter); err != nil {
		return err
	}
	for _, c := range alter.Clauses {
		if at := c.Tokens.Find("TABLE"); at >= 0 { // a partition is exchanged with another table, or made of one
			other, _ := c.Tokens[at+1:].Name(s.database)
			st.tables.changedAt[st.source.nameOf(other)] = st.tx.name.end
			if t := st.tables.byName[st.source.nameOf(other)]; t != nil {
				if err := st.lose(h, t, "it was exchanged with a partition"); err != nil {
					return err
				}
			}
		}
	}
	if newName == name {
		return nil
	}
	return st.rename(s, []schema.Name{name, newName}, h)
}

// dropsStandIn reports whether a clause is apply's, which gives a foreign key its real name after a
// swap. The key came with the shadow, and on MariaDB the application has been writing since.
func dropsStandIn(c syntax.Clause) bool {
	return c.Tokens.HasPrefix("DROP", "FOREIGN", "KEY") && strings.HasPrefix(c.Tokens.At(3).Value(), "instep_")
}

// settleOn announces what a change has made of a table.
func (st *stream) settleOn(h change.Handler, t *table, o shape.Outcome, occasion value.DDLContext) error {
	evidence := schema.Evidence{Doubt: o.Doubt, Fill: map[schema.ColumnID]schema.Value{}}
	for _, added := range o.Added {
		if fill, known, err := st.source.charsets.Fill(st.ctx, added, occasion); err != nil {
			return err
		} else if known {
			evidence.Fill[added.Column.ID] = fill
		}
	}
	st.source.foldLinks(o.Table)
	t.shape, t.unsure = o.Table, cmp.Or(t.unsure, o.Unsure)
	return st.tables.define(h, t, evidence)
}

// alterParent keeps the links to a table, wanted or not, in line with its columns and its own links.
func (st *stream) alterParent(h change.Handler, parent schema.Name, alter *syntax.Alter) error {
	renames, copied := shape.Renames(alter), st.tables.byName[parent] != nil
	var keys []shape.ForeignKey
	for _, c := range alter.Clauses {
		if !copied && c.Tokens.Find("FOREIGN", "KEY") >= 0 && c.Tokens.HasPrefix("ADD") {
			key := shape.ParseForeignKey(c.Tokens, parent.Schema)
			key.Link.Parent = st.source.nameOf(sqlName(key.Link.Parent))
			keys = append(keys, key)
		}
	}
	return st.editLinks(h, func(link change.Link) []change.Link {
		if link.Parent != parent {
			return []change.Link{link}
		}
		link.Referenced = slices.Clone(link.Referenced)
		for i, column := range link.Referenced {
			link.Referenced[i] = cmp.Or(renames[strings.ToLower(column)], column)
		}
		links := []change.Link{link}
		for _, key := range keys {
			if far, ok := through(link, key.Link, key.Names); ok {
				links = append(links, far)
			}
		}
		return links
	})
}

// editLinks replaces each link of each table.
func (st *stream) editLinks(h change.Handler, edit func(change.Link) []change.Link) error {
	for _, t := range st.tables.byName {
		if len(t.shape.Links) == 0 {
			continue
		}
		next := t.shape.Clone()
		next.Links = nil
		for _, link := range t.shape.Links {
			for _, edited := range edit(link) {
				next.AddLink(edited)
			}
		}
		if !slices.EqualFunc(next.Links, t.shape.Links, change.Link.Equal) {
			t.shape = next
			if err := st.tables.define(h, t, schema.Evidence{}); err != nil {
				return err
			}
		}
	}
	return nil
}
