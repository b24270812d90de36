package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// On MySQL the name of a CHECK is unique in its database, and an enforced check can be neither added
// nor renamed without a copy of the table. So a table and its shadow cannot both have a named check,
// and such a table is rebuilt twice. The first rebuild makes the change, and gives the checks
// temporary names. The second changes only those names. Every check is enforced throughout.

// renamedCheck is a check and the name that it has between the two rebuilds.
type renamedCheck struct {
	Name      string `json:"name"`
	Temporary string `json:"temporary"`
}

// temporaryCheckNames begin with the real ones, since the application may meet them in an error.
func (s *rebuildState) temporaryCheckNames() (renamed []renamedCheck) {
	if len(s.sharedChecks()) == 0 {
		return nil
	}
	// A check that the change adds gets one too, or the second rebuild could not have it on both tables.
	for i, check := range s.After.Definition.Checks {
		if automatic := renamedWith(check.Name, "_chk_", s.Before.Name, s.Shadow) != check.Name; !automatic {
			renamed = append(renamed, renamedCheck{check.Name, shortened(check.Name, 40) + "_" + s.standIn('n', i)})
		}
	}
	return renamed
}

// second describes the rebuild that gives the checks of the table, as it now is, their names back.
func (s *rebuildState) second(now *mysql.Table) *rebuildState {
	after := *now
	after.Definition.Checks = slices.Clone(now.Definition.Checks)
	for i, check := range after.Definition.Checks {
		if j := slices.IndexFunc(s.Renamed, func(r renamedCheck) bool { return r.Temporary == check.Name }); j >= 0 {
			after.Definition.Checks[i].Name = s.Renamed[j].Name
		}
	}
	next := &rebuildState{change: change{Before: now, After: &after, InPlace: true}, Settings: s.Settings, Started: s.Started, Renamed: s.Renamed, Second: true}
	for _, c := range now.Columns {
		next.Sources = append(next.Sources, c.Name)
	}
	next.nameTables(s.byTriggers())
	return next
}

// owesNames reports whether the table, with the statement in effect, has checks under temporary names.
func (s *rebuildState) owesNames() bool { return len(s.Renamed) > 0 && s.Swapped != s.Second }

// restoreCheckNames runs the second rebuild of those tables that need one, or else counts the statement as done.
func restoreCheckNames(ctx context.Context, first *crew) error {
	var states []*rebuildState
	for _, h := range first.members {
		if !h.owesNames() {
			continue
		}
		now, err := h.db.Table(ctx, h.table())
		if err != nil {
			return err
		}
		if now != nil {
			states = append(states, h.second(now))
		}
	}
	if len(states) == 0 {
		return first.write(ctx, advanceSQL(first.job.Run.ID, first.advance))
	}
	c := first.crewFor(first.job, inFlight{Advance: first.advance, Rebuild: states[0], Others: states[1:]})
	c.job.Tell(c.subject() + " has its new definition; rebuilding it once more to give its checks their names back")
	return c.start(ctx, make([]*syntax.Alter, len(states)))
}

// giveUpCheckNames counts the statement as done without a second rebuild, and says how to make up for that.
func giveUpCheckNames(ctx context.Context, c *crew) error {
	var statements []string
	for _, h := range c.members {
		if !h.owesNames() {
			continue
		}
		now, err := h.db.Definition(ctx, h.table())
		if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return err
		}
		var clauses []string
		for _, check := range now.Checks {
			if i := slices.IndexFunc(h.Renamed, func(r renamedCheck) bool { return r.Temporary == check.Name }); i >= 0 {
				check.Name = h.Renamed[i].Name
				clauses = append(clauses, "DROP CHECK "+syntax.Ident(h.Renamed[i].Temporary), "ADD "+check.Constraint())
			}
		}
		if clauses != nil {
			statements = append(statements, alterSQL(h.table(), clauses))
		}
	}
	if mend := strings.Join(statements, "; "); mend != "" {
		c.job.Damage = fmt.Sprintf("%s has its new definition, but its checks have temporary names; to mend that, apply: %s", c.subject(), mend)
		c.job.Flaw(errors.New(c.job.Damage))
	}
	return c.write(ctx, advanceSQL(c.job.Run.ID, c.advance))
}

// freeCheckNames drops from an old table that is kept the checks whose names the new one needs.
func (h *shadow) freeCheckNames(ctx context.Context) error {
	if len(h.Renamed) == 0 {
		return nil
	}
	old, err := h.db.Definition(ctx, h.Old)
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	} else if err != nil {
		return err
	}
	var drops []string
	for _, check := range old.Checks {
		if slices.ContainsFunc(h.Renamed, func(r renamedCheck) bool { return strings.EqualFold(r.Name, check.Name) }) {
			drops = append(drops, "DROP CHECK "+syntax.Ident(check.Name))
		}
	}
	return h.ddl(ctx, alterSQL(h.Old, drops, inPlace), h.Old)
}
