package syntax

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Item is a column, index or constraint in the output of SHOW CREATE TABLE.
type Item struct {
	Name string
	// SQL is the whole item, except that a constraint's begins after its name.
	SQL string
}

// storedItem has bytes, because a literal in an expression need not be UTF-8.
type storedItem struct {
	Name string `json:"name"`
	SQL  []byte `json:"sql"`
}

// MarshalJSON implements json.Marshaler.
func (i Item) MarshalJSON() ([]byte, error) { return json.Marshal(storedItem{i.Name, []byte(i.SQL)}) }

// UnmarshalJSON implements json.Unmarshaler.
func (i *Item) UnmarshalJSON(data []byte) error {
	var stored storedItem
	err := json.Unmarshal(data, &stored)
	*i = Item{stored.Name, string(stored.SQL)}
	return err
}

// Definition is the output of SHOW CREATE TABLE, taken apart.
type Definition struct {
	Columns     []Item `json:"columns"`
	Indexes     []Item `json:"indexes"`
	ForeignKeys []Item `json:"foreign_keys"`
	Checks      []Item `json:"checks"`
	// Options is all that follows the items, partitioning included, but for the counter.
	Options       string `json:"options"`
	AutoIncrement uint64 `json:"-"`
}

// Computes reports whether a check or another expression reads the column.
func (d Definition) Computes(column string) bool {
	return slices.ContainsFunc(slices.Concat(d.Columns, d.Checks), func(item Item) bool {
		return slices.ContainsFunc(Lex(item.SQL, Mode{})[1:], func(t Token) bool {
			return t.Kind == QuotedName && strings.EqualFold(t.Value(), column)
		})
	})
}

// ParseDefinition parses SHOW CREATE TABLE as printed with quoted names and an empty sql_mode.
func ParseDefinition(sql string) Definition {
	ts := Lex(sql, Mode{})
	items, options := ts.From(max(ts.Find("("), 0)).Parenthesised()
	var d Definition
	for _, item := range items.List() {
		switch {
		case item.At(0).Kind == QuotedName:
			d.Columns = append(d.Columns, Item{item[0].Value(), item.String()})
		case item.HasPrefix("PRIMARY"):
			d.Indexes = append(d.Indexes, Item{"PRIMARY", item.String()})
		case !item.HasPrefix("CONSTRAINT"):
			d.Indexes = append(d.Indexes, Item{item.At(item.Find("KEY") + 1).Value(), item.String()})
		case item.At(2).Is("CHECK"):
			d.Checks = append(d.Checks, Item{item[1].Value(), item[2:].String()})
		default:
			d.ForeignKeys = append(d.ForeignKeys, Item{item.At(1).Value(), item.From(2).String()})
		}
	}
	if i := options.Find("AUTO_INCREMENT", "="); i >= 0 {
		d.AutoIncrement, _ = strconv.ParseUint(options.At(i+2).Text, 10, 64)
		options = slices.Concat(options[:i], options.From(i+3))
	}
	d.Options = options.String()
	return d
}

// Lines returns the definition in a form fit for comparing, without the counter.
func (d Definition) Lines() []string {
	var lines []string
	for _, item := range slices.Concat(d.Columns, d.Indexes) {
		lines = append(lines, item.SQL)
	}
	for _, item := range slices.Concat(d.ForeignKeys, d.Checks) {
		lines = append(lines, item.Constraint())
	}
	return append(lines, d.Options)
}

// WithoutExpressions returns the definition with only the names of the items that hold an
// expression. Any ALTER may make the server print one anew, with its constants folded.
func (d Definition) WithoutExpressions() Definition {
	for _, items := range []*[]Item{&d.Columns, &d.Indexes, &d.Checks} {
		*items = slices.Clone(*items)
		for i, item := range *items {
			ts := Lex(item.SQL, Mode{})
			functionalIndex := items == &d.Indexes && strings.Count(item.SQL, "(") > 1
			if ts.Contains("CHECK", "GENERATED") || ts.Find("DEFAULT", "(") >= 0 || functionalIndex {
				(*items)[i].SQL = Ident(item.Name) + " ..."
			}
		}
	}
	return d
}

// String joins Lines.
func (d Definition) String() string { return strings.Join(d.Lines(), "\n") }

// Constraint gives a foreign key or check with its name.
func (i Item) Constraint() string { return "CONSTRAINT " + Ident(i.Name) + " " + i.SQL }

// HasOption reports whether the keywords stand among the table's options.
func (d Definition) HasOption(words ...string) bool {
	return Lex(d.Options, Mode{}).Find(words...) >= 0
}

// HasItem reports whether one of the items has exactly that name.
func HasItem(items []Item, name string) bool {
	return slices.ContainsFunc(items, func(item Item) bool { return item.Name == name })
}

// CompareItems orders items by name.
func CompareItems(a, b Item) int { return strings.Compare(a.Name, b.Name) }

// Difference describes a difference between two definitions, or is "".
func Difference(was, now Definition) string {
	old, current := was.Lines(), now.Lines()
	for _, line := range current {
		if !slices.Contains(old, line) {
			return "it now has " + line
		}
	}
	for _, line := range old {
		if !slices.Contains(current, line) {
			return "it lacks " + line
		}
	}
	if !slices.Equal(old, current) {
		return "its parts are in another order"
	}
	return ""
}
