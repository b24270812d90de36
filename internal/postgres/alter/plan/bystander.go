package plan

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// A bystander is a statement within a span that no shadow absorbs, such as a CREATE VIEW. It runs as
// written, and finds the table either without any of the absorbed statements or with all. So the
// swap goes after the bystanders that need the first, and before those that need the second.

// swapped is what the place of a swap depends on, beside the statements.
type swapped struct {
	spans []span
	names map[uint32][]string // of each table
	// releases reports whether one of the tables needs an object of some name, and its shadow does not.
	releases func(name string) bool
}

// dropsReleased reports whether a statement drops what an old table may still need. A type may have been renamed.
func (s swapped) dropsReleased(st syntax.Statement) bool {
	drop := st.Node.GetDropStmt()
	if dropsType(st) {
		return true
	}
	return slices.ContainsFunc(drop.GetObjects(), func(object *pg.Node) bool {
		words := slices.Concat(object.GetList().GetItems(), object.GetObjectWithArgs().GetObjname())
		return drop.RemoveType != pg.ObjectType_OBJECT_INDEX && s.releases(syntax.RelationOf(words).Relname)
	})
}

func dropsType(st syntax.Statement) bool {
	kind := st.Node.GetDropStmt().GetRemoveType()
	return kind == pg.ObjectType_OBJECT_TYPE || kind == pg.ObjectType_OBJECT_DOMAIN
}

// swapPlace returns the place of the statement before which the shadows of one end are swapped in.
func swapPlace(findings []*finding, l *layout, tables swapped) (int, error) {
	group, names := tables.spans, tables.names
	start, end := group[0].start, group[0].end
	earliest, latest := start, end // the bounds that must hold
	wanted, wantedBy := start, end // those that had better
	for _, b := range findings[start:end] {
		if l.absorbs(b) || b.statement.Kind() == syntax.Setting {
			continue
		}
		if clearsTheWay(b.statement) {
			wanted = b.place + 1
		}
		if tables.dropsReleased(b.statement) {
			wantedBy = min(wantedBy, b.place)
		}
		for _, s := range group {
			if b.table != s.table && !slices.ContainsFunc(names[s.table], func(name string) bool { return syntax.Mentions(b.statement.SQL, name) }) {
				continue
			}
			if b.place > s.start && needsSwap(b, absorbedOn(findings[s.start:b.place], l, s.table)) {
				latest = min(latest, b.place)
			}
			if needsOldTable(b, s, absorbedOn(findings[b.place:end+1], l, s.table)) {
				earliest = b.place + 1
			}
		}
	}
	if earliest > latest {
		return 0, cutAfter(findings[earliest-1].statement, "it needs a table as it is halfway between two statements that one rebuild makes together")
	}
	return max(earliest, min(wanted, wantedBy, latest)), nil
}

func absorbedOn(findings []*finding, l *layout, table uint32) (absorbed []*finding) {
	for _, f := range findings {
		if f.table == table && l.absorbs(f) {
			absorbed = append(absorbed, f)
		}
	}
	return absorbed
}

// clearsTheWay reports whether a statement removes what might not fit the new table.
func clearsTheWay(st syntax.Statement) bool {
	users := []pg.ObjectType{
		pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW, pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY,
		pg.ObjectType_OBJECT_RULE, pg.ObjectType_OBJECT_FUNCTION, pg.ObjectType_OBJECT_PROCEDURE, pg.ObjectType_OBJECT_STATISTIC_EXT,
		pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_INDEX,
	}
	return slices.Contains(users, st.Node.GetDropStmt().GetRemoveType()) || st.Node.GetViewStmt().GetReplace() ||
		st.Node.GetAlterPublicationStmt() != nil || st.Has(pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_DropColumn)
}

// needsSwap reports whether a bystander depends on one of the absorbed statements before it.
func needsSwap(b *finding, earlier []*finding) bool {
	refers := slices.ContainsFunc(b.statement.Constraints(), func(c *pg.Constraint) bool { return c.Pktable != nil })
	return refers && len(earlier) > 0 || usesChangedColumn(b.statement, earlier)
}

// needsOldTable reports whether a bystander must not see one of the absorbed statements after it.
func needsOldTable(b *finding, s span, later []*finding) bool {
	n := b.statement.Node
	switch {
	case b.table == s.table && b.place < s.start, b.table == s.table && b.moves:
		return true
	case n.GetCreateFunctionStmt() != nil && n.GetCreateFunctionStmt().SqlBody == nil: // its body is read when it runs
		return false
	}
	return usesChangedColumn(b.statement, later)
}

func usesChangedColumn(st syntax.Statement, absorbed []*finding) bool {
	if len(syntax.Find[*pg.TableLikeClause](st.Node)) > 0 { // it may take the indexes and all else
		return len(absorbed) > 0
	}
	usesAll := len(syntax.Find[*pg.A_Star](st.Node)) > 0
	for _, f := range absorbed {
		if f.role == modifies { // it changes only values, and no bystander reads rows
			continue
		}
		if slices.ContainsFunc(f.changed, func(column string) bool { return usesAll || syntax.Mentions(st.SQL, column) }) {
			return true
		}
	}
	return false
}
