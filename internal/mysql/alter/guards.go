package alter

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// The swap locks the table and the shadow under these names too, since a statement under
// LOCK TABLES needs a lock for each time that it names a table.
func (h *shadow) sourceAlias() string { return "instep_source_" + h.Token }
func (h *shadow) shadowAlias() string { return "instep_shadow_" + h.Token }

func as(alias string) string {
	if alias == "" {
		return ""
	}
	return " AS " + alias
}

// temp returns an empty temporary table, made on first use from a list of columns and a query for more.
func (s *session) temp(ctx context.Context, name, columns, query string) (string, error) {
	table := syntax.Name{Schema: homeSchema, Name: name + "_" + s.Token}.SQL()
	if slices.Contains(s.temps, name) {
		return table, mysql.Run(ctx, s.conn, "DELETE FROM "+table)
	}
	s.temps = append(s.temps, name)
	return table, mysql.Run(ctx, s.conn, "DROP TEMPORARY TABLE IF EXISTS "+table+"; CREATE TEMPORARY TABLE "+table+" "+columns+" ENGINE = InnoDB "+query)
}

// tempColumns names n columns of a temporary table.
func tempColumns(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func (s *session) valuesOf(keys []rebuild.Key) string {
	if !s.converts {
		return ""
	}
	rows := make([]string, len(keys))
	for i, key := range keys {
		rows[i] = "(" + strings.Join(s.sourceKey().literals(key), ", ") + ")"
	}
	return "VALUES " + strings.Join(rows, ", ")
}

// checkConversion fails if one of the keys, given as a SELECT or VALUES, does not come back
// unchanged from its new type. Its row could not be found again, or would be taken for another.
func (s *session) checkConversion(ctx context.Context, keys string) error {
	if !s.converts {
		return nil
	}
	names := tempColumns("k", len(s.key))
	columns, intact := []string{"id BIGINT AUTO_INCREMENT PRIMARY KEY"}, []string{}
	for i, old := range s.key {
		now, _ := s.target(old.Name)
		k := names[i]
		columns = append(columns, k+" "+old.FullType()+" NULL",
			k+"_new "+now.FullType()+" AS ("+s.converted(k, old, now)+") STORED",
			k+"_back "+old.FullType()+" AS ("+restored(k+"_new", old, now)+") STORED")
		intact = append(intact, same(k, k+"_back", old))
	}
	table, err := s.temp(ctx, "converted_keys", "("+strings.Join(columns, ", ")+")", "")
	if err != nil {
		return err
	}
	if err := mysql.Run(ctx, s.conn, "INSERT INTO "+table+" ("+syntax.Idents(names)+") "+keys); err != nil {
		return err
	}
	changed, err := s.keys(ctx, s.sourceKey().on(table, names), table+" WHERE NOT ("+strings.Join(intact, " AND ")+") LIMIT 1")
	if err != nil || len(changed) == 0 {
		return err
	}
	return fmt.Errorf("the new types would change the key of row %s of %s, so instep could not follow that row\n"+
		"  give such rows keys that convert exactly, or use the server's own ALTER TABLE", s.describe(ctx, changed[0]), s.table())
}

// validated returns the new foreign keys that the server would check against the rows.
func (s *rebuildState) validated() []mysql.ForeignKey {
	return slices.DeleteFunc(slices.Clone(s.After.Parents), func(fk mysql.ForeignKey) bool {
		return !s.Settings.ForeignKeyChecks || !slices.Contains(s.NewKeys, fk.Name)
	})
}

// checkReferences fails if a shadow row that meets the condition has no parent under a new
// foreign key. It counts only rows that the table still holds with the same reference, in the
// snapshot in which it reads the parent: any other row is merely waiting for its replay.
func (s *session) checkReferences(ctx context.Context, condition string) error {
	for _, fk := range s.validated() {
		parent, alias := fk.Parent.SQL(), ""
		if fk.Parent == s.table() {
			parent, alias = s.sourceAlias(), s.sourceAlias()
		}
		current, matches := s.sourceKey().joins(s.shadowKey()), []string{}
		for i, name := range fk.Columns {
			child := column(s.at, name)
			to, _ := s.After.Column(name)
			current += " AND " + child + " IS NOT NULL"
			if from, kept := s.source(name); kept && keepsValues(from, to) {
				current += " AND " + same(column(s.table(), from.Name), child, to)
			}
			referenced := fk.ParentColumns[i]
			if alias != "" {
				old, _ := s.source(referenced)
				referenced = old.Name
			}
			matches = append(matches, parent+"."+syntax.Ident(referenced)+" = "+child)
		}
		orphans, err := s.keys(ctx, s.shadowKey(), s.fromShadow("")+" STRAIGHT_JOIN "+s.fromSource("")+" ON "+current+" WHERE "+condition+
			" AND NOT EXISTS (SELECT 1 FROM "+fk.Parent.SQL()+as(alias)+" WHERE "+strings.Join(matches, " AND ")+") LIMIT 1")
		if err != nil {
			return err
		}
		if len(orphans) > 0 {
			return fmt.Errorf("row %s of %s has no parent in %s, which foreign key %s requires\n  mend such rows and run the same command again",
				s.describe(ctx, orphans[0]), s.table(), fk.Parent, fk.Name)
		}
	}
	return nil
}
