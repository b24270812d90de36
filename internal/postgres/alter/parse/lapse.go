package parse

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// guardKind is a kind of thing that checks, or acts on, the application's writes. Its value is its name in messages.
type guardKind string

const (
	constraint      guardKind = "constraint"
	index           guardKind = "index"
	notNull         guardKind = "NOT NULL of column"
	trigger         guardKind = "trigger"
	disabledTrigger guardKind = "enabled trigger"
	rule            guardKind = "rule"
	policy          guardKind = "policy"
	rowSecurity     guardKind = "row security"
	forcedSecurity  guardKind = "forced row security"
	// The triggers that go with a DROP FUNCTION ... CASCADE.
	functionTriggers guardKind = "triggers of function"
)

// guard is one such thing, as a statement removes it or adds it.
type guard struct {
	kind  guardKind
	table tableName // or a domain
	name  string
	// unique is set for an added constraint or index that is so, and parent for an added foreign key.
	unique bool
	parent tableName
	// checks are the columns of an added CHECK.
	checks []string
	// cascades is set for a removed one that takes the foreign keys to it along.
	cascades bool
}

func (g guard) String() string {
	text := strings.TrimSpace(string(g.kind) + " " + g.name)
	if g.table.name != "" {
		text += " of " + g.table.name
	}
	return "the " + text
}

// replaces reports whether an added guard may stand for a removed one. A DROP does not say what its object
// was, so any of the kind on that table may.
func (g guard) replaces(removed guard) bool {
	sameTable := g.table.is(removed.table)
	switch removed.kind {
	case index:
		return g.unique || removed.cascades && g.parent.name != ""
	case constraint:
		return sameTable && (g.kind == constraint || g.kind == notNull || g.unique) || removed.cascades && g.parent.is(removed.table)
	case functionTriggers:
		return g.kind == trigger
	case notNull:
		return sameTable && (g.kind == notNull && g.name == removed.name || slices.Contains(g.checks, removed.name))
	case disabledTrigger:
		return sameTable && (g.kind == disabledTrigger || g.kind == trigger)
	default:
		return sameTable && g.kind == removed.kind
	}
}

// lapse is a guard that a statement has removed.
type lapse struct {
	guard guard
	at    piece
}

// lapses are the guards that a transaction has removed so far.
type lapses []lapse

// follow takes the next statement, and says what harm the cuts before it would do, or "".
func (l *lapses) follow(p piece, made newTables) string {
	removed, added := guardsOf(p.Statement)
	for _, g := range removed {
		if !made.has(g.table) {
			*l = append(*l, lapse{g, p})
		}
	}
	for _, g := range added {
		if made.has(g.table) {
			continue
		}
		*l = slices.DeleteFunc(*l, func(old lapse) bool {
			return old.at.commit == p.commit && g.replaces(old.guard) && g.name == old.guard.name && !old.guard.cascades
		})
		i := slices.IndexFunc(*l, func(old lapse) bool { return old.at.commit != p.commit && g.replaces(old.guard) })
		if i >= 0 {
			return fmt.Sprintf("let %s lapse from %s until here, and the application's writes would escape it meanwhile", (*l)[i].guard, (*l)[i].at.Origin)
		}
	}
	for i := range *l {
		g := &(*l)[i].guard
		g.table = g.table.after(p.Statement)
		if g.kind == notNull {
			g.name = columnAfter(g.table, g.name, p.Statement)
		}
	}
	return ""
}

// columnAfter returns the name that a column has after a statement.
func columnAfter(table tableName, column string, st syntax.Statement) string {
	rename := st.Node.GetRenameStmt()
	if rename.GetRenameType() == pg.ObjectType_OBJECT_COLUMN && table.is(nameOf(rename.Relation)) && rename.Subname == column {
		return rename.Newname
	}
	return column
}

func guardsOf(st syntax.Statement) (removed, added []guard) {
	switch n := st.Node; {
	case len(st.Commands()) > 0:
		return guardsOfAlter(st)
	case n.GetDropStmt() != nil:
		return droppedGuards(n.GetDropStmt()), nil
	case n.GetAlterDomainStmt() != nil:
		return guardsOfDomain(n.GetAlterDomainStmt())
	case n.GetIndexStmt().GetUnique():
		return nil, []guard{{kind: index, table: nameOf(st.Altered()), name: n.GetIndexStmt().Idxname, unique: true}}
	case n.GetCreateTrigStmt() != nil:
		return nil, []guard{{kind: trigger, table: nameOf(n.GetCreateTrigStmt().Relation), name: n.GetCreateTrigStmt().Trigname}}
	case n.GetCreatePolicyStmt() != nil:
		return nil, []guard{{kind: policy, table: nameOf(n.GetCreatePolicyStmt().Table), name: n.GetCreatePolicyStmt().PolicyName}}
	case n.GetRuleStmt() != nil:
		return nil, []guard{{kind: rule, table: nameOf(n.GetRuleStmt().Relation), name: n.GetRuleStmt().Rulename}}
	}
	return nil, nil
}

// The clauses of ALTER TABLE that remove a guard, and those that bring one back.
var (
	removingClauses = map[pg.AlterTableType]guardKind{
		pg.AlterTableType_AT_DropConstraint:     constraint,
		pg.AlterTableType_AT_DropNotNull:        notNull,
		pg.AlterTableType_AT_DisableTrig:        disabledTrigger,
		pg.AlterTableType_AT_DisableTrigAll:     disabledTrigger,
		pg.AlterTableType_AT_DisableTrigUser:    disabledTrigger,
		pg.AlterTableType_AT_EnableReplicaTrig:  disabledTrigger,
		pg.AlterTableType_AT_DisableRule:        rule,
		pg.AlterTableType_AT_DisableRowSecurity: rowSecurity,
		pg.AlterTableType_AT_NoForceRowSecurity: forcedSecurity,
	}
	addingClauses = map[pg.AlterTableType]guardKind{
		pg.AlterTableType_AT_SetNotNull:        notNull,
		pg.AlterTableType_AT_EnableTrig:        disabledTrigger,
		pg.AlterTableType_AT_EnableAlwaysTrig:  disabledTrigger,
		pg.AlterTableType_AT_EnableTrigAll:     disabledTrigger,
		pg.AlterTableType_AT_EnableTrigUser:    disabledTrigger,
		pg.AlterTableType_AT_EnableRule:        rule,
		pg.AlterTableType_AT_EnableAlwaysRule:  rule,
		pg.AlterTableType_AT_EnableRowSecurity: rowSecurity,
		pg.AlterTableType_AT_ForceRowSecurity:  forcedSecurity,
	}
)

func guardsOfAlter(st syntax.Statement) (removed, added []guard) {
	table := nameOf(st.Altered())
	for _, c := range st.Commands() {
		if kind, found := removingClauses[c.Subtype]; found {
			removed = append(removed, guard{kind: kind, table: table, name: c.Name, cascades: c.Behavior == pg.DropBehavior_DROP_CASCADE})
		}
		if kind, found := addingClauses[c.Subtype]; found {
			added = append(added, guard{kind: kind, table: table, name: c.Name})
		}
	}
	for _, c := range st.Constraints() {
		g := guard{kind: constraint, table: table, name: c.Conname, parent: nameOf(c.Pktable)}
		switch c.Contype {
		case pg.ConstrType_CONSTR_PRIMARY, pg.ConstrType_CONSTR_UNIQUE, pg.ConstrType_CONSTR_EXCLUSION:
			g.unique = true
			added = append(added, g)
		case pg.ConstrType_CONSTR_CHECK:
			g.checks = syntax.Columns(c)
			added = append(added, g)
		case pg.ConstrType_CONSTR_FOREIGN:
			added = append(added, g)
		}
	}
	return removed, added
}

func guardsOfDomain(alter *pg.AlterDomainStmt) (removed, added []guard) {
	g := guard{kind: constraint, table: nameOf(syntax.RelationOf(alter.TypeName)), name: alter.Name}
	switch alter.Subtype {
	case "X", "N": // DROP CONSTRAINT, DROP NOT NULL
		return []guard{g}, nil
	case "C", "O": // ADD CONSTRAINT, SET NOT NULL
		g.name = alter.Def.GetConstraint().GetConname()
		return nil, []guard{g}
	}
	return nil, nil
}

func droppedGuards(drop *pg.DropStmt) (removed []guard) {
	onTables := map[pg.ObjectType]guardKind{
		pg.ObjectType_OBJECT_TRIGGER: trigger,
		pg.ObjectType_OBJECT_POLICY:  policy,
		pg.ObjectType_OBJECT_RULE:    rule,
	}
	cascades := drop.Behavior == pg.DropBehavior_DROP_CASCADE
	for _, object := range drop.Objects {
		name := object.GetList().GetItems()
		switch kind, onTable := onTables[drop.RemoveType]; {
		case onTable:
			table := syntax.RelationOf(name[:len(name)-1])
			removed = append(removed, guard{kind: kind, table: nameOf(table), name: syntax.RelationOf(name).Relname})
		case drop.RemoveType == pg.ObjectType_OBJECT_INDEX:
			removed = append(removed, guard{kind: index, name: syntax.RelationOf(name).Relname, cascades: cascades})
		case drop.RemoveType == pg.ObjectType_OBJECT_FUNCTION && cascades:
			removed = append(removed, guard{kind: functionTriggers, name: syntax.RelationOf(object.GetObjectWithArgs().GetObjname()).Relname})
		}
	}
	return removed
}
