package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// columns returns the type of each of a table's columns.
func (h *host) columns(ctx context.Context, table clickhouse.Name) (map[string]string, error) {
	rows, err := h.Strings(ctx, "SELECT name, type FROM system.columns WHERE "+table.Where())
	types := map[string]string{}
	for _, row := range rows {
		types[row[0]] = row[1]
	}
	return types, err
}

// disagreement is a column that some parts hold otherwise than the table does.
type disagreement struct {
	column, inParts string
	inTable         string // empty if it has no such column
	parts           []string
}

type findings []*disagreement

// disagreements compares the frozen parts with the table, as they will be after their mutations.
func disagreements(table *object, types map[string]string) (found findings, err error) {
	commands := make([][]syntax.Command, len(table.Mutations))
	for i, m := range table.Mutations {
		commands[i] = m.parsed()
	}
	for _, p := range table.Parts {
		name := p.parsed()
		if name.patch {
			continue
		}
		var pending []syntax.Command
		for i, m := range table.Mutations {
			if m.owedTo(name) {
				pending = append(pending, commands[i]...)
			}
		}
		stored, err := p.columns()
		if err != nil {
			return nil, err
		}
		for _, c := range stored {
			column, rewritten := follow(c.name, pending)
			inTable, exists := types[column]
			if rewritten || !exists && strings.HasPrefix(column, "_") || exists && agree(c.typ, inTable) {
				continue
			}
			at := slices.IndexFunc(found, func(d *disagreement) bool { return d.column == column && d.inParts == c.typ })
			if at < 0 {
				at, found = len(found), append(found, &disagreement{column: column, inParts: c.typ, inTable: inTable})
			}
			found[at].parts = append(found[at].parts, p.Name)
		}
	}
	return found, nil
}

// refusal is nil if all that the parts have is columns that nobody reads.
func (f findings) refusal() error {
	var lines []string
	for _, d := range f {
		if d.inTable != "" {
			lines = append(lines, fmt.Sprintf("column %s is %s in the table and %s in %s", d.column, d.inTable, d.inParts, some("part", d.parts)))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%s, and no mutation explains it\n  rewrite those parts with OPTIMIZE TABLE ... FINAL, or save them as they are with --skip-check-parts-columns",
		strings.Join(lines, "; "))
}

// some names the first few of a list.
func some(noun string, names []string) string {
	const shown = 10
	switch {
	case len(names) == 1:
		return noun + " " + names[0]
	case len(names) > shown:
		return fmt.Sprintf("%ss %s and %d more", noun, strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return noun + "s " + strings.Join(names, ", ")
}

func (m mutation) parsed() []syntax.Command {
	commands := make([]syntax.Command, len(m.Commands))
	for i, text := range m.Commands {
		tokens, _ := syntax.Lex(text) // the server has printed it
		commands[i] = syntax.ReadCommand(tokens)
	}
	return commands
}

// follow gives the name that a stored column will have, and whether it will be converted or dropped.
func follow(column string, commands []syntax.Command) (name string, rewritten bool) {
	for _, c := range commands {
		if c.Covers(column) && c.Verb != syntax.Rename {
			return column, true
		} else if c.Covers(column) {
			column = c.To + column[len(c.Column):]
		}
	}
	return column, false
}

type storedColumn struct{ name, typ string }

// columns reads a part's columns.txt: two lines of heading, and then a quoted name and a type on each.
func (p *part) columns() (columns []storedColumn, err error) {
	path := filepath.Join(p.dir, "columns.txt")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "`") {
			continue
		}
		tokens, err := syntax.Lex(line)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", path, err)
		}
		columns = append(columns, storedColumn{tokens[0].Value, tokens[1:].In(line)})
	}
	return columns, nil
}

// agree reports whether values of a stored type mean the same in the table's.
func agree(stored, table string) bool {
	if stored == table {
		return true
	}
	a, _ := syntax.Lex(stored) // the server has printed both
	b, _ := syntax.Lex(table)
	return typesAgree(a, b)
}

// storedAs gives the types that the server changes to a number without rewriting anything.
var storedAs = map[string]string{"Enum8": "Int8", "Enum16": "Int16", "Date": "UInt16", "DateTime": "UInt32", "Bool": "UInt8"}

func typesAgree(stored, table syntax.Tokens) bool {
	a, as := unwrap(stored)
	b, bs := unwrap(table)
	switch {
	case a != b:
		return storedAs[a] == b || storedAs[b] == a
	case a == "JSON" || a == "Object" || a == "Dynamic" || a == "DateTime":
		return true
	case a == "DateTime64":
		return len(as) > 0 && len(bs) > 0 && sameTokens(as[0], bs[0])
	case a == "Enum8" || a == "Enum16": // each number must still have a name
		return !slices.ContainsFunc(as, func(element syntax.Tokens) bool {
			return !slices.ContainsFunc(bs, func(other syntax.Tokens) bool { return sameTokens(element[1:], other[1:]) })
		})
	case a == "Array" || a == "Map" || a == "Tuple" || a == "Nested" || a == "Variant" || a == "AggregateFunction":
		return slices.EqualFunc(as, bs, typesAgree)
	}
	return slices.EqualFunc(as, bs, sameTokens)
}

// unwrap gives a type's name and arguments, without what does not change its values.
func unwrap(ts syntax.Tokens) (name string, arguments []syntax.Tokens) {
	if ts.At(1).IsName() { // an element of a tuple, after its name
		ts = ts[1:]
	}
	if len(ts) == 0 {
		return "", nil
	}
	name, arguments = ts[0].Value, ts[1:].Inside().Split(",")
	switch {
	case len(arguments) == 0:
	case name == "Nullable" || name == "LowCardinality" || name == "SimpleAggregateFunction":
		return unwrap(arguments[len(arguments)-1])
	case name == "AggregateFunction" && only(arguments[0][0].Value, "0123456789"): // the version of its state
		arguments = arguments[1:]
	}
	return name, arguments
}

func sameTokens(a, b syntax.Tokens) bool {
	return slices.EqualFunc(a, b, func(x, y syntax.Token) bool { return x.Value == y.Value })
}
