package syntax

import (
	"slices"
	"strings"
)

// Verb is what a command of an ALTER does to a column.
type Verb int

// The verbs.
const (
	Other Verb = iota // it names no column in this way
	Modify
	Rename
	Drop
	Clear
)

var verbs = map[string]Verb{
	"MODIFY COLUMN": Modify, "ALTER COLUMN": Modify, "RENAME COLUMN": Rename, "DROP COLUMN": Drop, "CLEAR COLUMN": Clear,
}

// Command is one command of an ALTER, or of a mutation.
type Command struct {
	Tokens Tokens
	Verb   Verb
	Column string
	// To is the new name of a column that is renamed.
	To string
}

// ReadCommand reads a command, which may be in brackets.
func ReadCommand(ts Tokens) Command {
	if inside := ts.Inside(); inside != nil {
		ts = inside
	}
	c := Command{Tokens: ts}
	for keywords, verb := range verbs {
		if rest, found := ts.Cut(keywords); found {
			c.Verb = verb
			c.Column, rest = rest.Skip("IF EXISTS").Column()
			if verb == Rename {
				c.To, _ = rest.Skip("TO").Column()
			}
		}
	}
	return c
}

// Covers reports whether the command names a column, or the Nested structure that it belongs to.
func (c Command) Covers(column string) bool {
	return c.Verb != Other && (column == c.Column || strings.HasPrefix(column, c.Column+"."))
}

// volatileFunctions are the beginnings of the names of functions whose result depends on when or where they run.
var volatileFunctions = []string{
	"now", "today", "yesterday", "current", "utctimestamp", "utc_timestamp",
	"rand", "generateuuid", "generateulid", "generatesnowflake", "generateserial",
	"fuzzbits", "arrayshuffle", "arraypartialshuffle", "arrayrandomsample",
	"rownumberin", "blocknumber", "blocksize", "hostname", "fqdn", "uptime", "serveruuid", "getmacro",
	"dictget", "dicthas", "dictisin", "joinget", "file",
}

// Unrepeatable says what may give the command another result when it runs on a table later or elsewhere, or returns "".
func (c Command) Unrepeatable(table Definition) string {
	ts := c.Tokens
	if rest, found := ts.Cut("MATERIALIZE COLUMN"); found {
		name, _ := rest.Column()
		ts = table.column(name)
	}
	for i, t := range ts {
		name := strings.ToLower(t.Value)
		after := ts[i+1:]
		isPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		switch {
		case t.Kind == Word && after.At(0).Is("(") && slices.ContainsFunc(volatileFunctions, isPrefix):
			return "calls " + t.Value + "()"
		case t.Is("FROM") && ts[:i].has("SELECT"), t.Is("IN") && namesTable(after):
			return "reads a table"
		case t.hidden():
			return "has a key that the server hides"
		}
	}
	return ""
}

func (ts Tokens) has(keyword string) bool {
	return slices.ContainsFunc(ts, func(t Token) bool { return t.Is(keyword) })
}

// namesTable reports whether the right side of an IN is a table, which the server prints with its database.
func namesTable(ts Tokens) bool {
	ts = ts.Skip("(")
	return ts.At(0).IsName() && ts.At(1).Is(".") && strings.TrimLeft(ts[0].Value, "0123456789") != ""
}
