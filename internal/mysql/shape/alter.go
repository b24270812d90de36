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
	outcome       Outcome
	before, after *Table // after is the outcome's
	dialect       Dialect
	database      string
	// convert is the character set that every string is to take, and charset the last that a clause has named.
	convert, charset string
	// positioned are the columns that are added or moved, in the statement's order.
	positioned []definition
	keys       []ForeignKey
	// mayGainKey says that a unique index is added.
	mayGainKey bool
}

// Alter works out what a statement that the server has accepted made of the table.
func (t *Table) Alter(statement *syntax.Alter, d Dialect) Outcome {
	after := t.Clone()
	a := &alteration{outcome: Outcome{Table: after}, before: t, after: after, dialect: d, database: statement.Table.Schema}
	a.after.defaults = map[schema.ColumnID]syntax.Tokens{}
	var rest []syntax.Clause
	for _, c := range statement.Clauses { // first, since new columns take the new character set
		if !a.options(c.Tokens) {
			rest = append(rest, c)
		}
	}
	for _, c := range rest {
		a.clause(c)
	}
	a.positionColumns()
	a.finish()
	a.outcome.compareWith(t, d.Strict)
	return a.outcome
}

// options takes a clause of table options, and reports whether it was one.
func (a *alteration) options(ts syntax.Tokens) bool {
	converts := ts.HasPrefix("CONVERT", "TO")
	if !converts && !ts.At(0).IsAny(tableOptions...) {
		return false
	}
	a.after.setOptions(ts)
	if converts {
		a.convert = a.after.Charset
	}
	if ts.Contains("CHARSET", "CHARACTER", "COLLATE") {
		if a.charset != "" && a.charset != a.after.Charset {
			a.outcome.unsure("it was given two character sets at once")
		}
		a.charset = a.after.Charset
	}
	if a.after.Charset == "default" || a.convert == "binary" || a.after.Engine != a.before.Engine || ts.Find("VERSIONING") >= 0 {
		a.outcome.unsure("its engine or its character set changed")
	}
	return true
}

func (a *alteration) clause(c syntax.Clause) {
	ts := c.Tokens
	first, rest := ts.At(0), ts.From(1)
	switch {
	case c.Action == syntax.EmptyPartition:
		a.outcome.doubt("a partition was dropped or emptied")
	case c.Action == syntax.Maintenance && !first.IsAny("ANALYZE", "CHECK"), ts.HasPrefix("CONVERT", "TABLE"),
		c.Action == syntax.MovePartitions && ts.Contains("IN"): // a value that no list has takes its rows with it
		a.outcome.doubt("a partition was exchanged, imported, repaired or given other values")
	case c.Action >= syntax.RenameTable, first.IsAny(harmless...):
	case first.Is("ADD") && rest.At(0).IsAny(indexWords...):
		a.addIndex(rest)
	case first.Is("DROP") && rest.At(0).IsAny(indexWords...):
		name := rest.From(1).Skip("IF", "EXISTS").At(0).Value()
		if rest.HasPrefix("PRIMARY") || !rest.At(0).IsAny("FOREIGN", "CHECK") && strings.EqualFold(name, a.before.KeyIndex) {
			a.outcome.unsure("its key changed")
		}
	case ts.HasPrefix("RENAME", "INDEX"), ts.HasPrefix("RENAME", "KEY"):
		if names := rest[1:].Skip("IF", "EXISTS"); strings.EqualFold(names.At(0).Value(), a.before.KeyIndex) {
			a.after.KeyIndex = names.At(2).Value()
		}
	case rest.HasPrefix("SYSTEM", "VERSIONING"), rest.HasPrefix("PERIOD", "FOR"):
		a.outcome.unsure("its periods changed")
	case first.Is("ADD"):
		a.add(rest.Skip("COLUMN"))
	case first.Is("ALTER"): // a default, or whether something is visible or enforced
		if name := rest.Skip("COLUMN").Skip("IF", "EXISTS").At(0).Value(); ts.Find("DEFAULT") >= 0 && a.before.Named(name) < 0 {
			a.outcome.doubt("a column was added and given another default at once")
		}
	case first.IsAny("DROP", "CHANGE", "MODIFY", "RENAME"):
		a.change(first, rest.Skip("COLUMN"))
	default:
		a.outcome.unsure("an ALTER TABLE with %s was not understood", first.Text)
	}
}

func (a *alteration) addIndex(ts syntax.Tokens) {
	a.mayGainKey = a.mayGainKey || ts.Find("UNIQUE") >= 0
	if ts.Find("PRIMARY") >= 0 {
		a.outcome.unsure("its key changed")
	} else if ts.Find("REFERENCES") >= 0 {
		a.keys = append(a.keys, ParseForeignKey(ts, a.database))
	}
}

func (a *alteration) define(ts syntax.Tokens) definition {
	c := parseColumn(ts, a.after.Charset, a.dialect)
	switch {
	case c.unclear != "":
		a.outcome.unsure("an ALTER TABLE with %s was not understood", c.unclear)
	case a.convert != "" && c.column.Charset != "" && c.column.Charset != a.convert:
		a.outcome.unsure("column %s was given two character sets at once", c.column.Name)
	case !c.column.canStoreLabels():
		a.outcome.unsure("column %s may have labels that its character set lacks", c.column.Name)
	case c.primary:
		a.outcome.unsure("its key changed")
	case c.column.Generated:
		a.outcome.doubt("column %s has a new expression", c.column.Name)
	}
	if c.references != nil {
		key := ParseForeignKey(c.references, a.database)
		key.Names = []string{c.column.Name}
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
			a.after.LastID++
			c.column.ID = a.after.LastID
			a.after.defaults[c.column.ID] = c.defaultClause
			a.positioned = append(a.positioned, c)
		}
	}
}

// change handles a clause that drops, renames or redefines a column.
func (a *alteration) change(verb syntax.Token, ts syntax.Tokens) {
	lenient := ts.HasPrefix("IF", "EXISTS")
	ts = ts.Skip("IF", "EXISTS")
	at := a.before.Named(ts.At(0).Value())
	if at >= 0 {
		at = a.after.Index(a.before.Columns[at].ID)
	}
	switch {
	case at < 0 && lenient:
	case at < 0:
		a.outcome.unsure("an ALTER TABLE named column %s, which it was not known to have", ts.At(0).Value())
	case verb.Is("DROP"):
		a.after.Columns = slices.Delete(a.after.Columns, at, at+1)
	case verb.Is("RENAME"):
		a.after.Columns[at].Name = ts.At(2).Value()
	default:
		if verb.Is("CHANGE") {
			ts = ts.From(1)
		}
		c := a.define(ts)
		c.column.ID = a.after.Columns[at].ID
		a.after.Columns[at] = c.column
		if c.first || c.after != "" {
			a.positioned = append(a.positioned, c)
		}
	}
}

func (a *alteration) positionColumns() {
	t := a.after
	for _, c := range a.positioned {
		t.Columns = slices.DeleteFunc(t.Columns, func(other Column) bool { return other.ID == c.column.ID })
		at := len(t.Columns)
		if c.first {
			at = 0
		} else if c.after != "" {
			at = t.Named(c.after) + 1
		}
		t.Columns = slices.Insert(t.Columns, at, c.column)
	}
}

func (a *alteration) finish() {
	t := a.after
	for i := range t.Columns {
		c := &t.Columns[i]
		if a.convert != "" && c.Charset != "" {
			if !c.readsAlikeIn(a.convert) { // the server keeps the labels' bytes
				a.outcome.unsure("the labels of column %s were given another character set", c.Name)
			}
			chars := c.MaxBytes() / c.CharBytes()
			c.Charset = a.convert
			if c.LengthBytes() > 0 {
				c.Base = longFor(texts, chars*c.CharBytes())
			}
		}
		if slices.Contains(t.Key, c.ID) && t.KeyIndex == primaryIndex {
			c.NotNull = true
		}
		if t.Named(c.Name) != i {
			a.outcome.unsure("an ALTER TABLE added column %s, which it was known to have", c.Name)
			c.Name += strings.Repeat("'", i)
		}
	}
	for _, id := range t.Key {
		if i := t.Index(id); i < 0 || !t.Columns[i].NotNull {
			a.outcome.unsure("its key changed")
			t.Key = nil
		}
	}
	if t.Key == nil && a.mayGainKey {
		a.outcome.unsure("it may have gained a key")
	}
	for _, key := range a.keys {
		t.addForeignKey(key)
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
