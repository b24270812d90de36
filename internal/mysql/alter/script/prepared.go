package script

import (
	"slices"
	"strings"

	"instep/internal/mysql/syntax"
)

// Guarded migrations choose their statement when they run:
//
//	SET @s = IF(the column exists, 'DO 0', 'ALTER TABLE ...'); PREPARE x FROM @s; EXECUTE x
//
// Where the EXECUTE's text can be read back from the session and is an ALTER, that ALTER takes its place.

// PreparedText returns the @variable or the string that holds the text which unit i executes.
// It returns nil unless the unit is an EXECUTE whose text is surely still there when its turn comes.
func (s *Script) PreparedText(i int) syntax.Tokens {
	if s.Units[i].Kind != syntax.Opaque {
		return nil
	}
	execute := s.Units[i].Parts[0]
	ts := execute.Tokens()
	if ts.HasPrefix("EXECUTE", "IMMEDIATE") && isText(ts[2:]) {
		return ts[2:]
	}
	if !ts.HasPrefix("EXECUTE") || len(ts) != 2 {
		return nil
	}
	var between syntax.Tokens
	for _, u := range slices.Backward(s.Units[:i]) {
		p := u.Parts[0]
		if u.Kind != syntax.Session || p.Schema != execute.Schema || p.mode != execute.mode {
			return nil
		}
		earlier := p.Tokens()
		if !earlier.HasPrefix("PREPARE") || !sameName(earlier.At(1), ts[1]) {
			between = append(between, earlier...)
			continue
		}
		text := earlier.From(3)
		disturbs := func(t syntax.Token) bool { return sameName(t, text.At(0)) || sameName(t, ts[1]) }
		if !isText(text) || slices.ContainsFunc(between, disturbs) {
			return nil
		}
		return text
	}
	return nil
}

// markGuards tells each PREPARE and EXECUTE how many statements before it only choose its text, and can be repeated.
func (s *Script) markGuards() {
	for i := 1; i < len(s.Units); i++ {
		earlier, u := s.Units[i-1], s.Units[i]
		if earlier.Kind != syntax.Session || earlier.Needs != "" || u.Kind != syntax.Session && u.Kind != syntax.Opaque {
			continue
		}
		if choosesText(earlier.Parts[0].Tokens(), u.Parts[0].Tokens()) {
			s.Statements[i].Guards = s.Statements[i-1].Guards + 1
		}
	}
}

// choosesText reports whether a statement does nothing but give the next one its text.
func choosesText(first, next syntax.Tokens) bool {
	switch {
	case next.HasPrefix("PREPARE"):
		return onlyAssigns(first, next.At(3))
	case next.HasPrefix("EXECUTE", "IMMEDIATE"):
		return onlyAssigns(first, next.At(2))
	}
	return next.HasPrefix("EXECUTE") && first.HasPrefix("PREPARE") && sameName(first.At(1), next.At(1))
}

// onlyAssigns reports whether a statement is a SET of one variable, which does not read that variable.
func onlyAssigns(ts syntax.Tokens, variable syntax.Token) bool {
	isIt := func(t syntax.Token) bool { return t.Kind == syntax.UserVar && sameName(t, variable) }
	value := ts.From(2).Skip(":")
	return ts.HasPrefix("SET") && isIt(ts.At(1)) && len(value.List()) == 1 && !value.Contains(":") && !slices.ContainsFunc(value, isIt)
}

func sameName(a, b syntax.Token) bool { return strings.EqualFold(a.Value(), b.Value()) }

// isText reports whether an expression is a variable or a string, which can be read twice without effect.
func isText(ts syntax.Tokens) bool {
	if len(ts) == 1 && ts[0].Kind == syntax.UserVar {
		return true
	}
	return len(ts) > 0 && !slices.ContainsFunc(ts, func(t syntax.Token) bool { return t.Kind != syntax.String })
}

// Executing returns the unit that the EXECUTE at i amounts to, given its text. It has an Alter if instep can take that over.
func (s *Script) Executing(i int, text string) Unit {
	u := s.Units[i]
	p := u.Parts[0]
	p.SQL = text
	ts := p.Tokens()
	for ts.At(len(ts) - 1).Is(";") {
		ts = ts[:len(ts)-1]
	}
	p.SQL = ts.String()
	p.Kind = syntax.KindOf(ts)
	u.Parts = []Part{p}
	u.Kind = p.Kind
	a := syntax.ParseAlter(ts, p.Schema, p.mode)
	if a != nil && a.Table.Schema != "" && !ts.Contains(";") && !syntax.TogglesKeys(ts) && !s.makesTemporary(i, a.Table) {
		u.Alter = a
		_, u.Fresh = s.madeBefore(i).find(a.Table)
		u.Advance.Alters = true
	}
	return u
}

// madeBefore returns the tables that the units before i have made.
func (s *Script) madeBefore(i int) *madeTables {
	made := newMadeTables(s.fold)
	for _, u := range s.Units[:i] {
		if u.Kind == syntax.DDL {
			made.follow(u.Parts[0], u.Parts[0].Tokens())
		}
	}
	return made
}

// makesTemporary reports whether a unit before i creates a temporary table that would hide the table.
func (s *Script) makesTemporary(i int, table syntax.Name) bool {
	for _, u := range s.Units[:i] {
		for _, p := range u.Parts {
			if p.Kind != syntax.Opaque {
				continue
			}
			ts := p.Tokens()
			if syntax.IsTemporary(ts) && slices.Contains(ts.Names(p.Schema), table) {
				return true
			}
		}
	}
	return false
}

// As returns the unit with another ALTER in place of its own.
func (u Unit) As(a *syntax.Alter) Unit {
	p := u.Parts[0]
	p.SQL = a.SQL(a.Table, func(name syntax.Name) syntax.Name { return name })
	u.Parts = []Part{p}
	u.Alter = a
	return u
}
