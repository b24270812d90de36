package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// precheck refuses a rebuild that could not finish, or could not finish right.
func (p *planner) precheck(ctx context.Context, a *syntax.Alter, r *rehearsal) error {
	s := newState(r, p.opts.Suffix, false)
	table := r.Before.Name
	switch {
	case a.Has(syntax.RenameTable):
		return fmt.Errorf("cannot rename %s and rebuild it in one statement\n  move the RENAME to a statement of its own", table)
	case r.After.Engine != "InnoDB" || r.Before.Engine != "InnoDB" && r.Before.Engine != "MyISAM":
		return fmt.Errorf("cannot rebuild %s from engine %s to %s: the result must be InnoDB, and the source InnoDB or MyISAM\n  use the server's own ALTER TABLE", table, r.Before.Engine, r.After.Engine)
	case r.Before.Definition.HasOption("DATA", "DIRECTORY"):
		return fmt.Errorf("cannot rebuild %s: a shadow would not keep its DATA DIRECTORY\n  use the server's own ALTER TABLE", table)
	case r.Before.Definition.HasOption("VERSIONING") || r.After.Definition.HasOption("VERSIONING"):
		return fmt.Errorf("cannot rebuild %s: a shadow would not get the history of a system-versioned table\n  use the server's own ALTER TABLE", table)
	case !r.settings.LogBin:
		return fmt.Errorf("cannot rebuild %s with sql_log_bin off: a rebuild is always logged\n  take that SET out of the script", table)
	case utf8.RuneCountInString(s.Shadow.Name) > maxNameLength:
		return fmt.Errorf("the shadow's name %s is longer than %d characters\n  use a shorter --suffix, or none", s.Shadow.Name, maxNameLength)
	}
	if p.live {
		if err := errors.Join(p.checkHiddenKey(ctx, s), p.checkConstraintNames(ctx, s), p.checkNumbering(ctx, s)); err != nil {
			return err
		}
	}
	b, err := design(s)
	if err != nil {
		return err
	}
	if err := p.chooseCapture(ctx, r, b); err != nil {
		return err
	}
	if err := p.requireReady(ctx, neighbours(r.change), r.triggers); err != nil {
		return err
	}
	if err := p.checkChildren(ctx, s, r.triggers); err != nil {
		return err
	}
	if err := p.checkLimits(ctx, p.opts); err != nil {
		return err
	}
	if len(s.Renamed) > 0 {
		if _, err := design(s.second(r.After)); err != nil {
			return fmt.Errorf("the named checks of %s take a second rebuild after this change, and then %w", table, err)
		}
	}
	if taken, err := p.db.Exists(ctx, s.Shadow); err != nil {
		return err
	} else if taken {
		return fmt.Errorf("the shadow's name %s is taken by a table that this apply did not make\n  choose another --suffix, or none", s.Shadow)
	}
	return p.rehearseSwap(ctx, s, b)
}

// checkChildren refuses if the account cannot see every table that refers to this one.
func (p *planner) checkChildren(ctx context.Context, s *rebuildState, triggers bool) error {
	table := s.Before.Name
	all, err := p.db.AllChildren(ctx, table)
	if err != nil {
		return err
	}
	for _, child := range all {
		if !p.box.cloned[p.db.Fold(child)] {
			return fmt.Errorf("%s has a foreign key to %s, and this account cannot see that table\n"+
				"  grant it %s on %s.*", child, table, strings.Join(schemaPrivileges, ", "), syntax.Ident(child.Schema))
		}
	}
	if !p.live {
		return nil
	}
	locked, err := lockSet(ctx, p.db, s.change)
	if err != nil {
		return err
	}
	return p.requireReady(ctx, locked, triggers)
}

// checkHiddenKey refuses a table with a primary key that the server made and does not show.
func (p *planner) checkHiddenKey(ctx context.Context, s *rebuildState) error {
	if _, i := s.Before.Column("my_row_id"); i >= 0 {
		return nil
	}
	if _, err := p.db.HasRows(ctx, s.Before.Name, "my_row_id IS NULL"); mysql.IsRefusal(err) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s has a generated primary key that the catalog hides\n"+
		"  to mend it: SET PERSIST show_gipk_in_create_table_and_information_schema = ON", s.Before.Name)
}

// checkConstraintNames finds a clash with a table that the sandbox does not hold.
func (p *planner) checkConstraintNames(ctx context.Context, s *rebuildState) error {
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
	rows, err := p.db.Query(ctx, "SELECT constraint_name, table_name FROM information_schema.table_constraints WHERE constraint_schema = "+
		syntax.Literal(table.Schema)+" AND table_name <> "+syntax.Literal(table.Name)+" AND (constraint_type, constraint_name) IN ("+strings.Join(wanted, ", ")+")")
	if len(rows) > 0 {
		return fmt.Errorf("table %s already has a constraint named %s, and such names are unique in a database\n  choose another name", rows[0].Text(1), rows[0].Text(0))
	}
	return err
}

// checkNumbering refuses to make a column AUTO_INCREMENT where the server would renumber rows.
func (p *planner) checkNumbering(ctx context.Context, s *rebuildState) error {
	for _, to := range s.After.Columns {
		from, kept := s.source(to.Name)
		if !kept || !to.AutoIncrement || from.AutoIncrement {
			continue
		}
		condition := syntax.Ident(from.Name) + " IS NULL"
		if !strings.Contains(s.Settings.SQLMode, "NO_AUTO_VALUE_ON_ZERO") {
			condition += " OR " + syntax.Ident(from.Name) + " = 0"
		}
		if found, err := p.db.HasRows(ctx, s.Before.Name, condition); err != nil || found {
			return errors.Join(err, fmt.Errorf("column %s of %s holds 0 or NULL, which AUTO_INCREMENT would renumber\n  give those rows numbers first", from.Name, s.Before.Name))
		}
	}
	return nil
}

// rehearseSwap tries on the copy what the swap must do in a moment and without fail.
func (p *planner) rehearseSwap(ctx context.Context, s *rebuildState, b *blueprint) error {
	conn, table := p.box.conn, p.box.inside(s.Before.Name)
	add, drop := b.addressSQL(s, table, s.After.Indexes)
	if err := runAll(ctx, conn, slices.Concat(add, drop)...); mysql.IsRefusal(err) {
		return fmt.Errorf("cannot follow the rows of %s through this change to its key (%s): %w\n  use the server's own ALTER TABLE",
			s.Before.Name, strings.Join(newKeyset("", b.key).names(), ", "), p.box.translate(err))
	} else if err != nil {
		return err
	}
	if s.After.HasLongUnique() && (s.After.HasAutoIncrement() || len(s.After.Parents) > 0) {
		if err := mysql.Run(ctx, conn, alterSQL(table, []string{"AUTO_INCREMENT = 1"}, inPlace)); mysql.IsRefusal(err) {
			return fmt.Errorf("cannot rebuild %s: beside a unique key on long values the server sets no counter or foreign key in place\n  use the server's own ALTER TABLE", s.Before.Name)
		} else if err != nil {
			return err
		}
	}
	if err := p.rehearseKeys(ctx, s); err != nil {
		return err
	}
	for _, trigger := range s.Before.Triggers {
		trigger.Head = nil // it names the real table
		create, err := createTriggerSQL(ctx, p.db, trigger, trigger.Name, table, "", string(trigger.Body))
		if err != nil {
			return err
		}
		err = errors.Join(mysql.Run(ctx, conn, create), mysql.Run(ctx, conn, neutralText))
		if err == nil {
			err = mysql.Run(ctx, conn, "DROP TRIGGER "+table.Sibling(trigger.Name).SQL())
		}
		if mysql.IsRefusal(err) {
			return fmt.Errorf("cannot make trigger %s again as its definer %s: %w\n  instep check says what is missing", trigger.Name, trigger.Definer, p.box.translate(err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// rehearseKeys makes again each foreign key whose columns change. With its checks off the server
// lets the two ends of a key drift apart, but never lets such a key be added.
func (p *planner) rehearseKeys(ctx context.Context, s *rebuildState) error {
	changed := func(name string) bool {
		now, _ := s.After.Column(name)
		old, _ := s.source(name)
		return now.FullType() != old.FullType()
	}
	for _, fk := range s.After.ForeignKeys() {
		if (fk.Child != s.After.Name || !slices.ContainsFunc(fk.Columns, changed)) && (fk.Parent != s.After.Name || !slices.ContainsFunc(fk.ParentColumns, changed)) {
			continue
		}
		twin := fk
		twin.Name = s.standIn('k', 0)
		twin.Child = p.box.inside(fk.Child)
		twin.Parent = p.box.inside(fk.Parent)
		keys := []mysql.ForeignKey{twin}
		if err := runAll(ctx, p.box.conn, slices.Concat(addKeysSQL(keys), dropKeysSQL(keys))...); mysql.IsRefusal(err) {
			return fmt.Errorf("foreign key %s of %s could not be kept: %s\n  drop it, change both tables, and add it again",
				fk.Name, fk.Child, strings.ReplaceAll(p.box.translate(err).Error(), twin.Name, fk.Name))
		} else if err != nil {
			return err
		}
	}
	return nil
}
