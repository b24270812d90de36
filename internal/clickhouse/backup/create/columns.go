package create

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/syntax"
)

// mismatch is a column that some parts hold otherwise than the table does.
type mismatch struct {
	column, inParts string
	inTable         string // empty if it has no such column
	parts           []string
}

type mismatches []*mismatch

// findMismatches compares the frozen parts with the table, as they will be after their mutations.
func findMismatches(table *manifest.Object, types map[string]string) (found mismatches, err error) {
	commands := make([][]syntax.Command, len(table.Mutations))
	for i, m := range table.Mutations {
		commands[i] = m.ParsedCommands()
	}
	for _, p := range table.Parts {
		name := p.ParsedName()
		if name.Patch {
			continue
		}
		var pending []syntax.Command
		for i, m := range table.Mutations {
			if m.PendingFor(name) {
				pending = append(pending, commands[i]...)
			}
		}
		stored, err := readColumns(p)
		if err != nil {
			return nil, err
		}
		for _, c := range stored {
			column, rewritten := follow(c.name, pending)
			inTable, exists := types[column]
			if rewritten || !exists && strings.HasPrefix(column, "_") || exists && agree(c.typ, inTable) {
				continue
			}
			at := slices.IndexFunc(found, func(d *mismatch) bool { return d.column == column && d.inParts == c.typ })
			if at < 0 {
				at = len(found)
				found = append(found, &mismatch{column: column, inParts: c.typ, inTable: inTable})
			}
			found[at].parts = append(found[at].parts, p.Name)
		}
	}
	return found, nil
}

// refusal is nil if all that the parts have is columns that nobody reads.
func (f mismatches) refusal() error {
	var lines []string
	for _, d := range f {
		if d.inTable != "" {
			parts := manifest.NameSome("part", d.parts)
			lines = append(lines, fmt.Sprintf("column %s is %s in the table and %s in %s", d.column, d.inTable, d.inParts, parts))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%s, and no mutation explains it\n"+
		"  rewrite those parts with OPTIMIZE TABLE ... FINAL, or save them as they are with --skip-check-parts-columns",
		strings.Join(lines, "; "))
}

// follow gives the name that a stored column will have, and whether it will be converted or dropped.
func follow(column string, commands []syntax.Command) (name string, rewritten bool) {
	for _, c := range commands {
		if !c.Covers(column) {
			continue
		}
		if c.Verb != syntax.Rename {
			return column, true
		}
		column = c.To + column[len(c.Column):]
	}
	return column, false
}

type storedColumn struct{ name, typ string }

// readColumns reads a part's columns.txt: two lines of heading, and then a quoted name and a type on each.
func readColumns(p *manifest.Part) (columns []storedColumn, err error) {
	path := filepath.Join(p.Dir, "columns.txt")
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
