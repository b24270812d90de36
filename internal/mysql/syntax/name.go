package syntax

import (
	"encoding/hex"
	"strings"
)

// Name names a table, or another object that lives in a schema.
type Name struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// String gives the name for people to read.
func (n Name) String() string { return n.Schema + "." + n.Name }

// SQL gives the name for use in a statement.
func (n Name) SQL() string { return Ident(n.Schema) + "." + Ident(n.Name) }

// Sibling returns another name in the same schema.
func (n Name) Sibling(name string) Name { return Name{n.Schema, name} }

// Ident quotes an identifier.
func Ident(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Idents quotes identifiers and joins them with commas.
func Idents(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Ident(name)
	}
	return strings.Join(quoted, ", ")
}

// Literal quotes text so that it reads the same under every sql_mode and client character set.
func Literal(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r == '\\' || r < ' ' || r > '~' }) {
		return "_utf8mb4 X'" + hex.EncodeToString([]byte(text)) + "'"
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// Blob gives bytes as a literal, and nil as NULL.
func Blob(b []byte) string {
	if b == nil {
		return "NULL"
	}
	return "X'" + hex.EncodeToString(b) + "'"
}

// Name reads an optionally qualified name and returns how many tokens it took.
func (ts Tokens) Name(schema string) (Name, int) {
	switch {
	case !ts.At(0).IsName():
		return Name{}, 0
	case ts.At(1).Is(".") && ts.At(2).IsName():
		return Name{ts[0].Value(), ts[2].Value()}, 3
	}
	return Name{schema, ts[0].Value()}, 1
}

// Names returns every name that the tokens could be using for a table, view or routine.
func (ts Tokens) Names(schema string) []Name {
	var names []Name
	seen := map[Name]bool{}
	for i := range ts {
		if name, n := ts[i:].Name(schema); n > 0 && !seen[name] && !isNumber(ts[i].Text) {
			seen[name] = true
			names = append(names, name)
		}
	}
	return names
}

func isNumber(text string) bool { return strings.Trim(text, "0123456789") == "" }

// Ref is a place where a statement names a table.
type Ref struct {
	Name   Name
	at, to int
}

func (ts Tokens) refAt(i int, schema string) Ref {
	name, n := ts.From(i).Name(schema)
	return Ref{Name: name, at: i, to: i + n}
}

// references finds the parents of foreign keys, which default to their child's schema.
func (ts Tokens) references(child Name) []Ref {
	var refs []Ref
	for i, t := range ts {
		if t.Is("REFERENCES") && !ts.At(i-1).Is(".") {
			refs = append(refs, ts.refAt(i+1, child.Schema))
		}
	}
	return refs
}

// Rewrite gives the tokens as SQL with each of refs, which are in order, renamed.
func (ts Tokens) Rewrite(refs []Ref, rename func(Name) Name) string {
	var parts []string
	done := 0
	for _, ref := range refs {
		if ref.at < done || ref.at > len(ts) {
			continue // in text that the server will refuse
		}
		parts = append(parts, ts[done:ref.at].String(), rename(ref.Name).SQL())
		done = ref.to
	}
	return strings.TrimSpace(strings.Join(append(parts, ts[done:].String()), " "))
}
