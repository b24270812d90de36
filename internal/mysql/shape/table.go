package shape

import (
	"cmp"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

const primaryIndex = "PRIMARY"

// Table is a table at some point in a log. Copies store it, so its JSON form is a format. It is
// never modified once it has been shared.
type Table struct {
	Columns []Column        `json:"columns"`
	LastID  schema.ColumnID `json:"last_id"`
	// Key is the primary key, or else the first unique key on NOT NULL columns. KeyIndex names it.
	Key      []schema.ColumnID `json:"key,omitempty"`
	KeyIndex string            `json:"key_index,omitempty"`
	Charset  string            `json:"charset"`
	Engine   string            `json:"engine"`
	// Links are the foreign keys that change its rows. Some may have been dropped since.
	Links []change.Link `json:"-"`
	// Unfit says why it cannot be copied, and what would fix that.
	Unfit string `json:"unfit,omitempty"`

	defaults map[schema.ColumnID]syntax.Tokens
}

// Parse reads SHOW CREATE TABLE, as printed with quoted names and an empty sql_mode, of a table in
// a database. The columns' ids count from 1.
func Parse(sql, database string, mariaDB bool) *Table {
	d := Dialect{Mode: syntax.Mode{MariaDB: mariaDB}, PlainTimestamps: true}
	ts := syntax.Lex(sql, d.Mode)
	items, options := ts.From(max(ts.Find("("), 0)).Parenthesised()
	t := &Table{defaults: map[schema.ColumnID]syntax.Tokens{}}
	if at := options.Find("PARTITION", "BY"); at >= 0 {
		options = options[:at]
	}
	t.setOptions(options)
	for _, item := range items.List() {
		switch {
		case item.At(0).Kind == syntax.QuotedName:
			t.appendColumn(parseColumn(item, t.Charset, d))
		case item.HasPrefix("PRIMARY"):
			t.Key = t.keyOf(item)
			t.KeyIndex = primaryIndex
		case item.HasPrefix("UNIQUE") && t.Key == nil && item.Find("USING", "HASH") < 0:
			t.Key = t.keyOf(item)
			if t.Key != nil {
				t.KeyIndex = item.At(2).Value()
			}
		case item.Find("FOREIGN", "KEY") >= 0:
			t.addForeignKey(ParseForeignKey(item, database))
		}
	}
	switch {
	case options.Find("WITH", "SYSTEM", "VERSIONING") >= 0:
		t.Unfit = "it is system-versioned, so the log mixes its history with its rows; leave it out of tables"
	case !slices.Contains([]string{"innodb", "myisam", "aria", "memory", "rocksdb", "archive", "csv"}, t.Engine):
		t.Unfit = "the log does not tell what a table of the engine " + t.Engine + " holds; leave it out of tables"
	case t.Key == nil && t.Engine != "innodb":
		t.Unfit = "it has no key, and its engine has no snapshots; add a primary key, convert it to InnoDB, or leave it out of tables"
	}
	return t
}

func (t *Table) appendColumn(def definition) {
	c := def.column
	t.LastID++
	c.ID = t.LastID
	t.Columns = append(t.Columns, c)
	t.defaults[c.ID] = def.defaultClause
	switch {
	case def.compressed:
		t.Unfit = "column " + c.Name + " is COMPRESSED, which instep cannot read from the log; store it uncompressed, or leave the table out"
	case c.Family() == Unknown:
		t.Unfit = "column " + c.Name + " has the type " + c.Base + ", which instep does not know; change it, or leave the table out"
	}
}

// setOptions takes the engine and the default character set from a list of table options.
func (t *Table) setOptions(ts syntax.Tokens) {
	value := func(words ...string) syntax.Token {
		if at := ts.Find(words...); at >= 0 {
			return ts[at+len(words):].Skip("=").At(0)
		}
		return syntax.Token{}
	}
	t.Engine = cmp.Or(strings.ToLower(value("ENGINE").Value()), t.Engine)
	short := charsetNamed(value("CHARSET"))
	long := charsetNamed(value("CHARACTER", "SET"))
	implied := charsetOfCollation(value("COLLATE"))
	t.Charset = cmp.Or(short, long, implied, t.Charset)
}

// keyOf returns the columns of a unique index, if they identify a row.
func (t *Table) keyOf(index syntax.Tokens) []schema.ColumnID {
	var key []schema.ColumnID
	parts, _ := index.From(max(index.Find("("), 0)).Parenthesised()
	for _, part := range parts.List() {
		i := t.Named(part.At(0).Value())
		if i < 0 || !t.Columns[i].NotNull {
			return nil
		}
		key = append(key, t.Columns[i].ID)
	}
	return key
}

// Named returns the index of a column, or -1.
func (t *Table) Named(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

// Index returns the index of a column, or -1.
func (t *Table) Index(id schema.ColumnID) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.ID == id })
}

// Clone returns a table whose columns, key and list of links may be modified.
func (t *Table) Clone() *Table {
	next := *t
	next.Columns = slices.Clone(t.Columns)
	next.Key = slices.Clone(t.Key)
	next.Links = slices.Clone(t.Links)
	return &next
}

// Logical describes the table apart from its server.
func (t *Table) Logical(id schema.TableID, name schema.Name) *schema.Table {
	logical := &schema.Table{ID: id, Name: name, Key: t.Key, LastID: t.LastID}
	for _, c := range t.Columns {
		column := schema.Column{ID: c.ID, Name: c.Name, Type: c.Logical(), Native: c.String(), Form: c.form(),
			Required: c.NotNull && c.Family() == Date,
			NotNull:  c.NotNull && (c.Family() != Date || slices.Contains(t.Key, c.ID))} // a zero date reads as NULL
		if c.Generated {
			column.Formula = "generated"
		}
		logical.Columns = append(logical.Columns, column)
	}
	return logical
}

// WithIDsOf returns the table with the ids of an earlier version. Each column has that of the one
// which source names, or else a new one.
func (t *Table) WithIDsOf(earlier *Table, source func(index int) string) *Table {
	next := t.Clone()
	next.LastID = earlier.LastID
	next.defaults = map[schema.ColumnID]syntax.Tokens{}
	ids := map[schema.ColumnID]schema.ColumnID{}
	for i, c := range t.Columns {
		if at := earlier.Named(source(i)); at >= 0 {
			ids[c.ID] = earlier.Columns[at].ID
		} else {
			next.LastID++
			ids[c.ID] = next.LastID
		}
		next.Columns[i].ID = ids[c.ID]
		next.defaults[ids[c.ID]] = t.defaults[c.ID]
	}
	translated := func(old []schema.ColumnID) (now []schema.ColumnID) {
		for _, id := range old {
			now = append(now, ids[id])
		}
		return now
	}
	next.Key = translated(t.Key)
	for i, link := range t.Links {
		next.Links[i].Columns = translated(link.Columns)
	}
	return next
}

// Equal reports whether two versions store and identify their rows alike.
func (t *Table) Equal(o *Table) bool {
	return slices.Equal(t.Key, o.Key) && t.Unfit == o.Unfit && slices.EqualFunc(t.Columns, o.Columns, func(a, b Column) bool {
		return a.ID == b.ID && a.Name == b.Name && a.NotNull == b.NotNull && a.Generated == b.Generated && a.Charset == b.Charset &&
			AsListed(a.String()) == AsListed(b.String())
	})
}

// AsListed gives a type's spelling as the catalog prints it, with a question mark for a character of four bytes.
func AsListed(spelling string) string {
	return strings.Map(func(r rune) rune {
		if r > 0xffff {
			return '?'
		}
		return r
	}, spelling)
}
