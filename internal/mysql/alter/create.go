package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// startRebuild carries out the rehearsed statements, which are the next of the script.
func (e *execution) startRebuild(ctx context.Context, rehearsals []*rehearsal) error {
	now, err := mysql.QueryRow(ctx, e.conn, "SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000) LIMIT 1")
	if err != nil {
		return err
	}
	units := e.units[e.job.Run.Done:][:len(rehearsals)]
	states := make([]*rebuildState, len(rehearsals))
	alters := make([]*syntax.Alter, len(rehearsals))
	for i, r := range rehearsals {
		states[i] = newState(r, e.job.Options.Suffix, e.job.Options.KeepOld)
		states[i].Started = now.Int(0)
		alters[i] = units[i].alter
		if r.whyTriggers != "" {
			e.job.Tell(r.whyTriggers)
		}
	}
	if format := formatOf(states); format > 1 {
		if err := e.raiseFormat(ctx, format); err != nil {
			return err
		}
	}
	c := e.crewFor(e.job, inFlight{Advance: units[len(units)-1].advance, Rebuild: states[0], Others: states[1:]})
	return c.start(ctx, alters)
}

// formatOf returns the oldest format of the journal that can hold the rebuilds.
func formatOf(states []*rebuildState) int {
	switch {
	case slices.ContainsFunc(states, func(s *rebuildState) bool { return len(s.Renamed) > 0 }):
		return 3
	case len(states) > 1 || states[0].byTriggers() || states[0].Settings.MariaDB:
		return 2
	}
	return 1
}

// start runs the rebuilds from their beginning. Each member has a statement, or nil if only its checks' names change.
func (c *crew) start(ctx context.Context, alters []*syntax.Alter) error {
	if err := c.job.Enter(ctx, migrate.Preparing, 0, 0); err != nil {
		return err
	}
	if err := c.saveState(ctx); err != nil {
		return err
	}
	for i, h := range c.members {
		err := c.resetAdmin(ctx)
		if err == nil {
			err = h.create(ctx, c.claim.session, alters[i])
		}
		if mysql.Is(err, mysql.ErUnsafeDefault) {
			return fmt.Errorf("the server refuses this change to %s: %s\n  add the column without its default, then set the default, then fill the old rows", h.table(), mysql.Message(err))
		} else if err != nil {
			return fmt.Errorf("cannot create the shadow of %s: %w", h.table(), err)
		}
	}
	if err := c.Save(ctx, rebuild.Checkpoint{}); err != nil {
		return err
	}
	if err := c.record(ctx, func(s *rebuildState) { s.Built = true }); err != nil {
		return err
	}
	return c.run(ctx, rebuild.Checkpoint{})
}

// create makes the empty shadow. It has no foreign keys or triggers until the swap.
func (h *shadow) create(ctx context.Context, user *mysql.Conn, a *syntax.Alter) (err error) {
	// SHOW CREATE TABLE would lose details that LIKE keeps.
	if err := h.ddl(ctx, "CREATE TABLE "+h.at.SQL()+" LIKE "+h.table().SQL(), h.table()); err != nil {
		return err
	}
	if err := setChecks(ctx, h.db, h.admin, h.at, nil); err != nil {
		return err
	}
	if a != nil {
		if err := h.alterShadow(ctx, user, a); err != nil {
			return err
		}
	}
	made, err := h.db.Table(ctx, h.at)
	if err != nil || made == nil {
		return errors.Join(err, errors.New("it has vanished"))
	}
	// Only here are the indexes that the server made for foreign keys just as in the table.
	h.After.Indexes, h.After.Definition.Indexes = made.Indexes, made.Definition.Indexes
	h.After.Definition.Columns, h.After.Definition.Options = made.Definition.Columns, made.Definition.Options
	h.blueprint, err = design(h.rebuildState)
	if err != nil {
		return err
	}
	var clauses []string
	for _, fk := range made.Parents {
		clauses = append(clauses, "DROP FOREIGN KEY "+syntax.Ident(fk.Name))
	}
	var drops []string
	if h.job.Options.DeferIndexes {
		for _, index := range h.deferrable(h.After) {
			drops = append(drops, "DROP INDEX "+syntax.Ident(index.Name))
		}
	}
	if err := runAll(ctx, h.admin, alterSQL(h.at, clauses), alterSQL(h.at, drops)); err != nil {
		return err
	}
	return setChecks(ctx, h.db, h.admin, h.at, h.shadowChecks())
}

// forBareCopy takes out of a statement the constraints that a copy of the table lacks: its foreign
// keys, and on MySQL its checks.
func forBareCopy(a *syntax.Alter, t *mysql.Table, s settings) *syntax.Alter {
	return a.WithHints("").Without(func(c syntax.Clause) bool {
		named := func(name string) bool { return strings.EqualFold(name, c.Name) }
		kept := slices.ContainsFunc(t.Indexes, func(i mysql.Index) bool { return i.Unique && named(i.Name) }) ||
			s.MariaDB && slices.ContainsFunc(t.Definition.Checks, func(check syntax.Item) bool { return named(check.Name) })
		return c.Action == syntax.DropForeignKey || c.Action == syntax.ChangeCheck || c.Action == syntax.DropConstraint && !kept
	})
}

// alterShadow runs the user's statement on the shadow, less the constraints that it lacks.
// A new foreign key stays in, pointing nowhere, for the sake of the index that comes with it.
func (h *shadow) alterShadow(ctx context.Context, user *mysql.Conn, a *syntax.Alter) error {
	a = forBareCopy(a, h.Before, h.Settings)
	if len(a.Clauses) == 0 {
		return nil
	}
	if !h.Settings.MariaDB { // the table may have those names, and setChecks replaces them anyway
		a = a.WithCheckNames(func(n int) string { return h.standIn('n', n) })
	}
	sql := a.SQL(h.at, func(syntax.Name) syntax.Name { return h.at.Sibling("instep_nowhere_" + h.Token) })
	if !h.Settings.ForeignKeyChecks || len(a.Others()) == 0 {
		return mysql.Run(ctx, user, sql)
	}
	err := mysql.Run(ctx, user, "SET foreign_key_checks = 0; "+sql)
	return errors.Join(err, mysql.Run(ctx, user, "SET foreign_key_checks = 1"))
}
