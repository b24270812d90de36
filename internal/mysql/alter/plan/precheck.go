package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/preflight"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/alter/swap"
	"instep/internal/mysql/alter/throttle"
	"instep/internal/mysql/syntax"
)

const maxNameLength = 64

// precheck refuses a rebuild that could not finish, or could not finish right. It also chooses the capture.
func (p *planner) precheck(ctx context.Context, a *syntax.Alter, r *Rehearsal) error {
	s := r.NewRebuild(p.opts.Suffix)
	if err := checkSupported(a, s); err != nil {
		return err
	}
	if p.live {
		if err := checkConstraintNames(ctx, p.db, s); err != nil {
			return err
		}
		// Both run, so that the user hears of every obstacle at once.
		hiddenKey := checkHiddenKey(ctx, p.db, s)
		numbering := checkNumbering(ctx, p.db, s)
		if err := errors.Join(hiddenKey, numbering); err != nil {
			return err
		}
	}
	m, err := spec.NewMapping(s)
	if err != nil {
		return err
	}
	if err := p.chooseCapture(ctx, r, m); err != nil {
		return err
	}
	if err := preflight.Require(ctx, p.db, s.RelatedTables(), r.byTriggers); err != nil {
		return err
	}
	if err := p.checkChildren(ctx, s, r.byTriggers); err != nil {
		return err
	}
	if err := throttle.CheckLimits(ctx, p.db, p.opts); err != nil {
		return err
	}
	if len(s.Renamed) > 0 {
		if _, err := spec.NewMapping(s.SecondRebuild(s.After)); err != nil {
			return fmt.Errorf("the named checks of %s take a second rebuild after this change, and then %w", s.Before.Name, err)
		}
	}
	taken, err := p.db.Exists(ctx, s.Shadow)
	if err != nil {
		return err
	}
	if taken {
		return fmt.Errorf("the shadow's name %s is taken by a table that this apply did not make\n"+
			"  choose another --suffix, or none", s.Shadow)
	}
	return p.box.trySwap(ctx, s, m)
}

// checkSupported refuses what no rebuild can do, whatever the server and the rows.
func checkSupported(a *syntax.Alter, s *spec.Rebuild) error {
	before, after := s.Before, s.After
	table := before.Name
	switch {
	case a.Has(syntax.RenameTable):
		return spec.Obstaclef("cannot rename %s and rebuild it in one statement\n  move the RENAME to a statement of its own", table)
	case after.Engine != "InnoDB" || before.Engine != "InnoDB" && before.Engine != "MyISAM":
		return spec.Obstaclef("cannot rebuild %s from engine %s to %s: the result must be InnoDB, and the source InnoDB or MyISAM",
			table, before.Engine, after.Engine)
	case before.Definition.HasOption("DATA", "DIRECTORY"):
		return spec.Obstaclef("cannot rebuild %s: a shadow would not keep its DATA DIRECTORY", table)
	case before.Definition.HasOption("VERSIONING") || after.Definition.HasOption("VERSIONING"):
		return spec.Obstaclef("cannot rebuild %s: a shadow would not get the history of a system-versioned table", table)
	case !s.Settings.LogBin:
		return spec.Obstaclef("cannot rebuild %s with sql_log_bin off: a rebuild is always logged\n  take that SET out of the script", table)
	case utf8.RuneCountInString(s.Shadow.Name) > maxNameLength:
		return fmt.Errorf("the shadow's name %s is longer than %d characters\n"+
			"  use a shorter --suffix, or none", s.Shadow.Name, maxNameLength)
	}
	return nil
}

// chooseCapture chooses triggers if they were asked for, or if the binary log will not do.
func (p *planner) chooseCapture(ctx context.Context, r *Rehearsal, m *spec.Mapping) error {
	if p.opts.Capture == migrate.ByTriggers {
		r.byTriggers = true
		return nil
	}
	obstacle, err := preflight.BinlogObstacle(ctx, p.db, r.Change.RelatedTables())
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(m.Key, func(c mysql.Column) bool { return c.Family() == mysql.Printed }); i >= 0 && obstacle == "" {
		obstacle = "instep cannot read a key of type " + m.Key[i].Base + " from the binary log"
		if p.opts.Capture == migrate.ByBinlog {
			return errors.New(obstacle + "\n  leave out --capture")
		}
	}
	if obstacle != "" && p.opts.Capture != migrate.ByBinlog {
		r.byTriggers = true
		r.WhyTriggers = fmt.Sprintf("changes to %s are captured by triggers, because %s", r.Change.Before.Name, obstacle)
	}
	return nil
}

// checkChildren refuses if the account cannot see every table that refers to this one.
func (p *planner) checkChildren(ctx context.Context, s *spec.Rebuild, byTriggers bool) error {
	table := s.Before.Name
	all, err := p.db.AllChildren(ctx, table)
	if err != nil {
		return err
	}
	for _, child := range all {
		if !p.box.cloned[p.db.Fold(child)] {
			return spec.Obstaclef("%s has a foreign key to %s, and this account cannot see that table\n"+
				"  grant it %s on %s.*", child, table, strings.Join(preflight.SchemaPrivileges, ", "), syntax.Ident(child.Schema))
		}
	}
	if !p.live {
		return nil
	}
	locked, err := swap.TablesToLock(ctx, p.db, &s.Change)
	if err != nil {
		return err
	}
	return preflight.Require(ctx, p.db, locked, byTriggers)
}

// checkHiddenKey refuses a table with a primary key that the server made and does not show.
func checkHiddenKey(ctx context.Context, db *mysql.DB, s *spec.Rebuild) error {
	if _, i := s.Before.Column("my_row_id"); i >= 0 {
		return nil
	}
	_, err := db.HasRows(ctx, s.Before.Name, "my_row_id IS NULL")
	if mysql.IsRefusal(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return spec.Obstaclef("%s has a generated primary key that the catalog hides\n"+
		"  to fix it: SET PERSIST show_gipk_in_create_table_and_information_schema = ON", s.Before.Name)
}

// checkConstraintNames finds a clash with a table that the sandbox does not hold.
func checkConstraintNames(ctx context.Context, db *mysql.DB, s *spec.Rebuild) error {
	table := s.Before.Name
	var wanted []string
	for _, name := range s.NewKeys {
		wanted = append(wanted, "('FOREIGN KEY', "+syntax.Literal(name)+")")
	}
	for _, check := range s.After.Definition.Checks {
		if !slices.Contains(s.Before.Definition.Checks, check) && !s.Settings.MariaDB {
			wanted = append(wanted, "('CHECK', "+syntax.Literal(check.Name)+")")
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	rows, err := db.Query(ctx, "SELECT constraint_name, table_name FROM information_schema.table_constraints WHERE constraint_schema = "+
		syntax.Literal(table.Schema)+" AND table_name <> "+syntax.Literal(table.Name)+
		" AND (constraint_type, constraint_name) IN ("+strings.Join(wanted, ", ")+")")
	if len(rows) > 0 {
		return fmt.Errorf("table %s already has a constraint named %s, and such names are unique in a database\n"+
			"  choose another name", rows[0].Text(1), rows[0].Text(0))
	}
	return err
}

// checkNumbering refuses to make a column AUTO_INCREMENT where the server would renumber rows.
func checkNumbering(ctx context.Context, db *mysql.DB, s *spec.Rebuild) error {
	for _, to := range s.After.Columns {
		from, kept := s.SourceColumn(to.Name)
		if !kept || !to.AutoIncrement || from.AutoIncrement {
			continue
		}
		condition := syntax.Ident(from.Name) + " IS NULL"
		if !strings.Contains(s.Settings.SQLMode, "NO_AUTO_VALUE_ON_ZERO") {
			condition += " OR " + syntax.Ident(from.Name) + " = 0"
		}
		found, err := db.HasRows(ctx, s.Before.Name, condition)
		if err != nil {
			return err
		}
		if found {
			return spec.Obstaclef("column %s of %s holds 0 or NULL, which AUTO_INCREMENT would renumber\n"+
				"  give those rows numbers first", from.Name, s.Before.Name)
		}
	}
	return nil
}
