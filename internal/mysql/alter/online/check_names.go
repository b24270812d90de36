package online

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// A table with named checks is rebuilt twice on MySQL. Package spec says why, in its check_names.go.

// restoreCheckNames runs the second rebuild of those tables that need one, or else counts the statement as done.
func (r *Rebuild) restoreCheckNames(ctx context.Context) error {
	var specs spec.Group
	for _, s := range r.group.Specs {
		if !s.HasTemporaryChecks() {
			continue
		}
		now, err := r.group.DB.Table(ctx, s.Before.Name)
		if err != nil {
			return err
		}
		if now != nil {
			specs = append(specs, s.SecondRebuild(now))
		}
	}
	if len(specs) == 0 {
		return r.journal.Advance(ctx, r.job.Run.ID, r.advance)
	}
	r.job.Tell(specs.String() + " has its new definition; rebuilding it once more to give its checks their names back")
	return New(r.group.DB, r.journal, r.job, r.advance, specs).Start(ctx, make([]*syntax.Alter, len(specs)))
}

// giveUpCheckNames counts the statement as done without a second rebuild, and says how to make up for that.
func (r *Rebuild) giveUpCheckNames(ctx context.Context) error {
	var statements []string
	for _, s := range r.group.Specs {
		if !s.HasTemporaryChecks() {
			continue
		}
		now, err := r.group.DB.Definition(ctx, s.Before.Name)
		if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return err
		}
		if sql := renameChecksSQL(s, now.Checks); sql != "" {
			statements = append(statements, sql)
		}
	}
	if len(statements) > 0 {
		r.job.Damage = fmt.Sprintf("%s has its new definition, but its checks have temporary names; to fix that, apply: %s",
			r.group, strings.Join(statements, "; "))
		r.job.Flaw(errors.New(r.job.Damage))
	}
	return r.journal.Advance(ctx, r.job.Run.ID, r.advance)
}

// renameChecksSQL gives the ALTER that gives a table's checks their real names, or "".
func renameChecksSQL(s *spec.Rebuild, checks []syntax.Item) string {
	var clauses []string
	for _, check := range checks {
		if name, temporary := s.RealCheckName(check.Name); temporary {
			named := syntax.Item{Name: name, SQL: check.SQL}
			clauses = append(clauses, "DROP CHECK "+syntax.Ident(check.Name), "ADD "+named.Constraint())
		}
	}
	return ddl.Alter(s.Before.Name, clauses)
}
