package shape

import (
	"slices"
	"strings"

	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// The first words of clauses that leave columns and rows alone.
var (
	tableOptions = []string{
		"ENGINE", "DEFAULT", "CHARSET", "CHARACTER", "COLLATE", "AUTO_INCREMENT", "COMMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "COMPRESSION",
		"ENCRYPTION", "STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES", "TABLESPACE", "AUTOEXTEND_SIZE", "AVG_ROW_LENGTH",
		"MAX_ROWS", "MIN_ROWS", "PACK_KEYS", "CHECKSUM", "DELAY_KEY_WRITE", "PAGE_COMPRESSED", "PAGE_COMPRESSION_LEVEL", "ENCRYPTED",
	}
	harmless   = []string{"ALGORITHM", "LOCK", "FORCE", "ENABLE", "DISABLE", "WITH", "WITHOUT"}
	indexWords = []string{"INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "PRIMARY", "FOREIGN", "CONSTRAINT", "CHECK"}
)

// alteration is one ALTER TABLE being worked out. As in the server, clauses name the columns as they
// were before the statement, except after AFTER.
type alteration struct {
	Outcome
	before   *Table
	dialect  Dialect
	database string
	// convert is the character set that every string is to take, and charset the last that a clause has named.
	convert, charset string
	// placed are the columns that are added or moved, in the statement's order.
	placed []definition
	keys   []ForeignKey
	// mayGainKey says that a unique index is added.
	mayGainKey bool
}

// Alter works out what a statement that the server has accepted made of the table.
func (t *Table) Alter(statement *syntax.Alter, d Dialect) Outcome {
	a := &alteration{Outcome: Outcome{Table: t.Clone()}, before: t, dialect: d, database: statement.Table.Schema}
	a.Table.defaults = map[schema.ColumnID]syntax.Tokens{}
	var rest []syntax.Clause
	for _, c := range statement.Clauses { // first, since new columns take the new character set
		if !a.options(c.Tokens) {
			rest = append(rest, c)
		}
	}
	for _, c := range rest {
		a.clause(c)
	}
	a.place()
	a.finish()
	a.judge(t, d.Strict)
	return a.Outcome
}

func (a *alteration) options(ts syntax.Tokens) bool {
	converts := ts.HasPrefix("CONVERT", "TO")
	if !converts && !ts.At(0).IsAny(tableOptions...) {
		return false
	}
	a.Table.setOptions(ts)
	if converts {
		a.convert = a.Table.Charset
	}
	if ts.Contains("CHARSET", "CHARACTER", "COLLATE") {
		if a.charset != "" && a.charset != a.Table.Charset {
			a.unsure("it was given two character sets at once")
		}
		a.charset = a.Table.Charset
	}
	if a.Table.Charset == "default" || a.convert == "binary" || a.Table.Engine != a.before.Engine || ts.Find("VERSIONING") >= 0 {
		a.unsure("its engine or its character set changed")
	}
	return true
}

func (a *alteration) clause(c syntax.Clause) {
	ts := c.Tokens
	first, rest := ts.At(0), ts.From(1)
	switch {
	case c.Action == syntax.EmptyPartition:
		a.doubt("a partition was dropped or emptied")
	case c.Action == syntax.Maintenance && !first.IsAny("ANALYZE", "CHECK"), ts.HasPrefix("CONVERT", "TABLE"),
		c.Action == syntax.MovePartitions && ts.Contains("IN"): // a value that no list has takes its rows with it
		a.doubt("a partition was exchanged, imported, repaired or given other values")
	case c.Action >= syntax.RenameTable, first.IsAny(harmless...):
	case first.Is("ADD") && rest.At(0).IsAny(indexWords...):
		a.addIndex(rest)
	case first.Is("DROP") && rest.At(0).IsAny(indexWords...):
		name := rest.From(1).Skip("IF", "EXISTS").At(0).Value()
		if rest.HasPrefix("PRIMARY") || !rest.At(0).IsAny("FOREIGN", "CHECK") && strings.EqualFold(name, a.before.KeyIndex) {
			a.unsure("its key changed")
		}
	case ts.HasPrefix("RENAME", "INDEX"), ts.HasPrefix("RENAME", "KEY"):
		if names := rest[1:].Skip("IF", "EXISTS"); strings.EqualFold(names.At(0).Value(), a.before.KeyIndex) {
			a.Table.KeyIndex = names.At(2).Value()
		}
	case rest.HasPrefix("SYSTEM", "VERSIONING"), rest.HasPrefix("PERIOD", "FOR"):
		a.unsure("its periods changed")
	case first.Is("ADD"):
		a.add(rest.Skip("COLUMN"))
	case first.Is("ALTER"): // a default, or whether something is visible or enforced
		if name := rest.Skip("COLUMN").Skip("IF", "EXISTS").At(0).Value(); ts.Find("DEFAULT") >= 0 && a.before.Named(name) < 0 {
			a.doubt("a column was added and given another default at once")
		}
	case first.IsAny("DROP", "CHANGE", "MODIFY", "RENAME"):
		a.change(first, rest.Skip("COLUMN"))
	default:
		a.unsure("an ALTER TABLE with %s was not understood", first.Text)
	}
}

func (a *alteration) addIndex(ts syntax.Tokens) {
	a.mayGainKey = a.mayGainKey || ts.Find("UNIQUE") >= 0
	if ts.Find("PRIMARY") >= 0 {
		a.unsure("its key changed")
	} else if ts.Find("REFERENCES") >= 0 {
		a.keys = append(a.keys, ParseForeignKey(ts, a.database))
	}
}

func (a *alteration) define(ts syntax.Tokens) definition {
	c := parseColumn(ts, a.Table.Charset, a.dialect)
	switch {
	case c.puzzle != "":
		a.unsure("an ALTER TABLE with %s was not understood", c.puzzle)
	case a.convert != "" && c.Charset != "" && c.Charset != a.convert:
		a.unsure("column %s was given two character sets at once", c.Name)
	case !c.hasRoomForLabels():
		a.unsure("column %s may have labels that its character set lacks", c.Name)
	case c.primary:
		a.unsure("its key changed")
	case c.Generated:
		a.doubt("column %s has a new expression", c.Name)
	}
	if c.references != nil {
		key := ParseForeignKey(c.references, a.database)
		key.Names = []string{c.Name}
		a.keys = append(a.keys, key)
	}
	return c
}

func (a *alteration) add(ts syntax.Tokens) {
	lenient := ts.HasPrefix("IF", "NOT", "EXISTS")
	items := []syntax.Tokens{ts.Skip("IF", "NOT", "EXISTS")}
	if items[0].HasPrefix("(") {
		inside, _ := items[0].Parenthesised()
		items = inside.List()
	}
	for _, item := range items {
		if item.At(0).IsAny(indexWords...) {
			a.addIndex(item)
		} else if !lenient || a.before.Named(item.At(0).Value()) < 0 {
			c := a.define(item)
			a.Table.LastID++
			c.ID, a.Table.defaults[a.Table.LastID] = a.Table.LastID, c.fallback
			a.placed = append(a.placed, c)
		}
	}
}

// change handles a clause that drops, renames or redefines a column.
func (a *alteration) change(verb syntax.Token, ts syntax.Tokens) {
	lenient := ts.HasPrefix("IF", "EXISTS")
	ts = ts.Skip("IF", "EXISTS")
	at := a.before.Named(ts.At(0).Value())
	if at >= 0 {
		at = a.Table.Index(a.before.Columns[at].ID)
	}
	switch {
	case at < 0 && lenient:
	case at < 0:
		a.unsure("an ALTER TABLE named column %s, which it was not known to have", ts.At(0).Value())
	case verb.Is("DROP"):
		a.Table.Columns = slices.Delete(a.Table.Columns, at, at+1)
	case verb.Is("RENAME"):
		a.Table.Columns[at].Name = ts.At(2).Value()
	default:
		if verb.Is("CHANGE") {
			ts = ts.From(1)
		}
		c := a.define(ts)
		c.ID = a.Table.Columns[at].ID
		a.Table.Columns[at] = c.Column
		if c.first || c.after != "" {
			a.placed = append(a.placed, c)
		}
	}
}

func (a *alteration) place() {
	t := a.Table
	for _, c := range a.placed {
		t.Columns = slices.DeleteFunc(t.Columns, func(other Column) bool { return other.ID == c.ID })
		at := len(t.Columns)
		if c.first {
			at = 0
		} else if c.after != "" {
			at = t.Named(c.after) + 1
		}
		t.Columns = slices.Insert(t.Columns, at, c.Column)
	}
}

func (a *alteration) finish() {
	t := a.Table
	for i := range t.Columns {
		c := &t.Columns[i]
		if a.convert != "" && c.Charset != "" {
			if !c.readsAlikeIn(a.convert) { // the server keeps the labels' bytes
				a.unsure("the labels of column %s were given another character set", c.Name)
			}
			chars := c.Room() / c.CharBytes()
			c.Charset = a.convert
			if c.LengthBytes() > 0 {
				c.Base = longFor(texts, chars*c.CharBytes())
			}
		}
		if slices.Contains(t.Key, c.ID) && t.KeyIndex == primaryIndex {
			c.NotNull = true
		}
		if t.Named(c.Name) != i {
			a.unsure("an ALTER TABLE added column %s, which it was known to have", c.Name)
			c.Name += strings.Repeat("'", i)
		}
	}
	for _, id := range t.Key {
		if i := t.Index(id); i < 0 || !t.Columns[i].NotNull {
			a.unsure("its key changed")
			t.Key = nil
		}
	}
	if t.Key == nil && a.mayGainKey {
		a.unsure("it may have gained a key")
	}
	for _, key := range a.keys {
		t.addLink(key)
	}
}

// Renames returns the new names that a statement gives to columns, by their old ones in lower case.
func Renames(statement *syntax.Alter) map[string]string {
	names := map[string]string{}
	for _, c := range statement.Clauses {
		ts := c.Tokens.From(1).Skip("COLUMN").Skip("IF", "EXISTS")
		if c.Action == syntax.RenameColumn {
			names[strings.ToLower(ts.At(0).Value())] = ts.From(1).Skip("TO").At(0).Value()
		}
	}
	return names
}
