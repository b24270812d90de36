package alter

import (
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// Effect implements migrate.Script.
func (s *script) Effect(i int) migrate.Effect {
	st := s.statements[i]
	ts := st.tokens
	switch {
	case st.isSet():
		return migrate.Effect{}
	case ts.Begins("ALTER TABLE"):
		return st.effectOfAlter()
	case ts.Begins("DROP DATABASE", "CREATE OR REPLACE TABLE", "REPLACE TABLE", "EXCHANGE"):
		return migrate.Effect{Defines: true, Resets: true}
	case !st.defines() || len(st.named) == 0:
		return migrate.Effect{Unseen: true}
	}
	e := migrate.Effect{Defines: true, Guarded: ts.Index("IF NOT EXISTS") >= 0}
	for place, name := range st.named {
		switch {
		case ts.Begins("CREATE TABLE"), ts.Begins("RENAME") && place%2 == 1:
			e.Adds = append(e.Adds, name.String())
		case ts.Begins("DROP TABLE", "RENAME"):
			e.Drops = append(e.Drops, name.String())
		}
	}
	return e
}

func (s *statement) effectOfAlter() migrate.Effect {
	var e migrate.Effect
	column := func(name string) string { return s.table.String() + "." + name }
	for _, c := range s.commands {
		if movesParts(c) || c.Tokens.Begins("UPDATE", "DELETE", "CLEAR", "MATERIALIZE", "APPLY", "REWRITE") {
			e.Unseen = true
			continue
		}
		e.Defines = true
		e.Guarded = e.Guarded || c.Tokens.Index("IF NOT EXISTS", "IF EXISTS") >= 0
		switch definition, adds := c.Tokens.Cut("ADD COLUMN"); {
		case adds:
			name, _ := definition.Skip("IF NOT EXISTS").Column()
			e.Adds = append(e.Adds, column(name))
		case c.Verb == syntax.Rename:
			e.Drops = append(e.Drops, column(c.Column))
			e.Adds = append(e.Adds, column(c.To))
		case c.Verb == syntax.Drop:
			e.Drops = append(e.Drops, column(c.Column))
		}
	}
	return e
}
