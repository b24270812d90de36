package shadow

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// valuesOf gives keys in the form that checkConversion takes.
func (s *Session) valuesOf(keys []rebuild.Key) string {
	if !s.mapping.ConvertsKey {
		return ""
	}
	rows := make([]string, len(keys))
	for i, key := range keys {
		rows[i] = "(" + strings.Join(s.table.SourceKey().Literals(key), ", ") + ")"
	}
	return "VALUES " + strings.Join(rows, ", ")
}

// checkConversion fails if one of the keys, given as a SELECT or VALUES, does not come back
// unchanged from its new type. Its row could not be found again, or would be taken for another.
func (s *Session) checkConversion(ctx context.Context, keys string) error {
	if !s.mapping.ConvertsKey {
		return nil
	}
	names := tempColumns("k", len(s.mapping.Key))
	columns := []string{"id BIGINT AUTO_INCREMENT PRIMARY KEY"}
	var intact []string
	for i, old := range s.mapping.Key {
		now, _ := s.table.Spec.TargetColumn(old.Name)
		k := names[i]
		columns = append(columns, k+" "+old.FullType()+" NULL",
			k+"_new "+now.FullType()+" AS ("+s.table.Spec.Converted(k, old, now)+") STORED",
			k+"_back "+old.FullType()+" AS ("+spec.Restored(k+"_new", old, now)+") STORED")
		intact = append(intact, spec.Same(k, k+"_back", old))
	}
	table, err := s.emptyTemp(ctx, "converted_keys", "("+strings.Join(columns, ", ")+")", "")
	if err != nil {
		return err
	}
	if err := mysql.Run(ctx, s.conn, "INSERT INTO "+table+" ("+syntax.Idents(names)+") "+keys); err != nil {
		return err
	}
	changed, err := s.selectKeys(ctx, s.table.SourceKey().On(table, names), table+" WHERE NOT ("+strings.Join(intact, " AND ")+") LIMIT 1")
	if err != nil || len(changed) == 0 {
		return err
	}
	return spec.Obstaclef("the new types would change the key of row %s of %s, so instep could not follow that row\n"+
		"  give such rows keys that convert exactly",
		s.table.Describe(ctx, changed[0]), s.table.Source())
}

// checkReferences fails if a shadow row that meets the condition has no parent under a new
// foreign key. It counts only rows that the table still holds with the same reference, in the
// snapshot in which it reads the parent: any other row is merely waiting for its replay.
func (s *Session) checkReferences(ctx context.Context, condition string) error {
	for _, fk := range s.table.Spec.ValidatedKeys() {
		parent := fk.Parent.SQL()
		alias := ""
		if fk.Parent == s.table.Source() {
			alias = s.table.sourceAlias()
			parent = alias
		}
		current := s.table.SourceKey().Joins(s.table.ShadowKey())
		var matches []string
		for i, name := range fk.Columns {
			child := column(s.table.Name, name)
			to, _ := s.table.Spec.After.Column(name)
			current += " AND " + child + " IS NOT NULL"
			if from, kept := s.table.Spec.SourceColumn(name); kept && spec.KeepsValues(from, to) {
				current += " AND " + spec.Same(column(s.table.Source(), from.Name), child, to)
			}
			referenced := fk.ParentColumns[i]
			if alias != "" {
				old, _ := s.table.Spec.SourceColumn(referenced)
				referenced = old.Name
			}
			matches = append(matches, parent+"."+syntax.Ident(referenced)+" = "+child)
		}
		orphans, err := s.selectKeys(ctx, s.table.ShadowKey(),
			s.table.fromShadow("")+" STRAIGHT_JOIN "+s.table.fromSource("")+" ON "+current+" WHERE "+condition+
				" AND NOT EXISTS (SELECT 1 FROM "+fk.Parent.SQL()+asAlias(alias)+" WHERE "+strings.Join(matches, " AND ")+") LIMIT 1")
		if err != nil {
			return err
		}
		if len(orphans) > 0 {
			orphan := fmt.Errorf("row %s of %s has no parent in %s, which foreign key %s requires\n"+
				"  fix such rows and run the same command again",
				s.table.Describe(ctx, orphans[0]), s.table.Source(), fk.Parent, fk.Name)
			return mysql.StandsFor(orphan, missingParent)
		}
	}
	return nil
}
