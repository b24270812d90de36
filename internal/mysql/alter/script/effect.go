package script

import (
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql/syntax"
)

// Effect says what the unit adds, drops and does unseen.
func (u Unit) Effect() migrate.Effect {
	switch u.Kind {
	case syntax.Session:
		return migrate.Effect{}
	case syntax.DDL:
	default:
		return migrate.Effect{Unseen: true, Opaque: syntax.IsCall(u.Parts[0].Tokens())}
	}
	ts := u.Parts[0].Tokens()
	if u.Alter != nil {
		return effectOfAlter(u.Alter)
	}
	if syntax.TogglesKeys(ts) {
		return migrate.Effect{Defines: true}
	}
	objects := syntax.Objects(ts, u.Parts[0].Schema)
	if len(objects) == 0 || ts.HasPrefix("TRUNCATE") {
		return migrate.Effect{Unseen: true}
	}
	e := migrate.Effect{Defines: true, Guarded: ts.Find("IF", "NOT", "EXISTS") >= 0}
	for place, object := range objects {
		name := object.Name.String()
		switch {
		case object.Type == "DATABASE":
			e.Resets = ts.HasPrefix("DROP") || ts.HasPrefix("CREATE", "OR")
		case object.Type != "TABLE":
		case ts.HasPrefix("CREATE", "OR"):
			e.Resets = true
		case ts.HasPrefix("CREATE"), ts.HasPrefix("RENAME") && place%2 == 1:
			e.Adds = append(e.Adds, name)
		default:
			e.Drops = append(e.Drops, name)
		}
	}
	return e
}

func effectOfAlter(a *syntax.Alter) migrate.Effect {
	e := migrate.Effect{Defines: true}
	column := func(name string) string { return a.Table.String() + "." + strings.ToLower(name) }
	for _, c := range a.Clauses {
		ts := c.Tokens
		switch {
		case c.Action == syntax.RenameTable:
			e.Drops = append(e.Drops, a.Table.String())
			e.Adds = append(e.Adds, a.NewName().String())
		case c.Action == syntax.RenameColumn && !strings.EqualFold(c.Name, c.NewName):
			e.Drops = append(e.Drops, column(c.Name))
			e.Adds = append(e.Adds, column(c.NewName))
		case c.Action == syntax.DropColumn:
			e.Drops = append(e.Drops, column(c.Name))
		case ts.At(0).IsAny(unseenClauses...):
			e.Unseen = true
		case addsColumn(ts):
			e.Adds = append(e.Adds, column(ts[1:].Skip("COLUMN").Skip("IF", "NOT", "EXISTS").Skip("(").At(0).Value()))
		}
		e.Guarded = e.Guarded || ts.Contains("EXISTS")
	}
	return e
}

// unseenClauses begin the clauses whose effect no definition shows.
var unseenClauses = []string{
	"FORCE", "ENGINE", "ORDER", "AUTO_INCREMENT", "TRUNCATE", "EXCHANGE", "REBUILD",
	"OPTIMIZE", "ANALYZE", "CHECK", "REPAIR", "DISCARD", "IMPORT",
}

// otherAdditions follow the ADD of a clause that adds no column.
var otherAdditions = []string{
	"INDEX", "KEY", "UNIQUE", "PRIMARY", "FOREIGN", "FULLTEXT", "SPATIAL", "VECTOR", "CONSTRAINT", "CHECK", "PARTITION", "PERIOD", "SYSTEM",
}

func addsColumn(clause syntax.Tokens) bool {
	return clause.HasPrefix("ADD") && !slices.ContainsFunc(otherAdditions, clause.At(1).Is)
}
