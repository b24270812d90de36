package subscribers

import (
	"slices"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// Script is what a Planner needs to know of the whole script.
type Script struct {
	Statements []syntax.Statement
	// Wanted says whether a new table may be published without a statement that asks for it.
	Wanted func(schema.Name) bool
	// MaxLag is how far behind a subscriber that has to change may be.
	MaxLag time.Duration
}

// creates reports whether the script creates a table of a name, in any schema.
func (s Script) creates(table string) bool {
	return slices.ContainsFunc(s.Statements, func(st syntax.Statement) bool { return st.Created().GetRelname() == table })
}

func (s Script) altersPublication() bool {
	return slices.ContainsFunc(s.Statements, func(st syntax.Statement) bool { return st.Node.GetAlterPublicationStmt() != nil })
}

// publicationsOf returns the publications to which the script adds one of some tables. It skips a nil table.
func (s Script) publicationsOf(tables ...*table) (publications []string) {
	for _, st := range s.Statements {
		alter := st.Node.GetAlterPublicationStmt()
		if alter == nil || alter.Action == pg.AlterPublicationAction_AP_DropObjects {
			continue
		}
		for _, added := range alter.Pubobjects {
			spec := added.GetPublicationObjSpec()
			covered := func(t *table) bool {
				return t != nil && (spec.GetPubtable().GetRelation().GetRelname() == t.name.Table || spec.Name == t.name.Schema)
			}
			if slices.ContainsFunc(tables, covered) {
				publications = append(publications, alter.Pubname)
			}
		}
	}
	return publications
}

// givesKey reports whether the script gives a new table what its updates need to be published.
func (s Script) givesKey(table string) bool {
	primary := func(c *pg.Constraint) bool { return c.Contype == pg.ConstrType_CONSTR_PRIMARY }
	return slices.ContainsFunc(s.Statements, func(st syntax.Statement) bool {
		relation := st.Created()
		if relation == nil {
			relation = st.Altered()
		}
		keys := st.Has(pg.AlterTableType_AT_ReplicaIdentity) || slices.ContainsFunc(st.Constraints(), primary)
		return keys && relation.GetRelname() == table
	})
}
