package spec

import (
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// On MySQL the name of a CHECK is unique in its database, and an enforced check can be neither added
// nor renamed without a copy of the table. So a table and its shadow cannot both have a named check,
// and such a table is rebuilt twice. The first rebuild makes the change, and gives the checks
// temporary names. The second changes only those names. Every check is enforced throughout.

// RenamedCheck is a check and the name that it has between the two rebuilds.
type RenamedCheck struct {
	Name      string `json:"name"`
	Temporary string `json:"temporary"`
}

// temporaryCheckNames begin with the real ones, since the application may meet them in an error.
func (r *Rebuild) temporaryCheckNames() (renamed []RenamedCheck) {
	if len(r.SharedChecks()) == 0 {
		return nil
	}
	// A check that the change adds gets one too, or the second rebuild could not have it on both tables.
	for i, check := range r.After.Definition.Checks {
		if automatic := RenamedWith(check.Name, "_chk_", r.Before.Name, r.Shadow) != check.Name; !automatic {
			renamed = append(renamed, RenamedCheck{check.Name, shortened(check.Name, 40) + "_" + r.ObjectName(TemporaryCheck, i)})
		}
	}
	return renamed
}

// SecondRebuild describes the rebuild that gives the checks of the table, as it now is, their names back.
func (r *Rebuild) SecondRebuild(now *mysql.Table) *Rebuild {
	after := *now
	after.Definition.Checks = slices.Clone(now.Definition.Checks)
	for i, check := range after.Definition.Checks {
		if name, renamed := r.RealCheckName(check.Name); renamed {
			after.Definition.Checks[i].Name = name
		}
	}
	next := &Rebuild{
		Change:   Change{Before: now, After: &after, InPlace: true},
		Settings: r.Settings,
		Started:  r.Started,
		Renamed:  r.Renamed,
		Second:   true,
	}
	for _, c := range now.Columns {
		next.Sources = append(next.Sources, c.Name)
	}
	next.nameTables(r.ByTriggers())
	return next
}

// RealCheckName returns the name that a temporary one stands for, if it is one.
func (r *Rebuild) RealCheckName(temporary string) (string, bool) {
	for _, check := range r.Renamed {
		if check.Temporary == temporary {
			return check.Name, true
		}
	}
	return "", false
}

// HasTemporaryChecks reports whether the table, with the statement in effect, has checks under temporary names.
func (r *Rebuild) HasTemporaryChecks() bool { return len(r.Renamed) > 0 && r.Swapped != r.Second }

// ShadowChecks returns the checks under the names that they have on the shadow.
func (r *Rebuild) ShadowChecks() []syntax.Item {
	checks := slices.Clone(r.After.Definition.Checks)
	for i := 0; i < len(checks) && !r.Settings.MariaDB; i++ {
		checks[i].Name = RenamedWith(checks[i].Name, "_chk_", r.Before.Name, r.Shadow)
		for _, renamed := range r.Renamed {
			if renamed.Name == checks[i].Name && !r.Second {
				checks[i].Name = renamed.Temporary
			}
		}
	}
	slices.SortFunc(checks, syntax.CompareItems)
	return checks
}

// SharedChecks returns the table's checks whose names the shadow needs too. On MariaDB each table
// has names of its own.
func (r *Rebuild) SharedChecks() []syntax.Item {
	if r.Settings.MariaDB {
		return nil
	}
	wanted := r.ShadowChecks()
	return slices.DeleteFunc(slices.Clone(r.Before.Definition.Checks), func(old syntax.Item) bool {
		return !slices.ContainsFunc(wanted, func(c syntax.Item) bool { return strings.EqualFold(c.Name, old.Name) })
	})
}

// ForBareCopy takes out of a statement the constraints that a copy of the table lacks: its foreign
// keys, and on MySQL its checks.
func ForBareCopy(a *syntax.Alter, t *mysql.Table, settings Settings) *syntax.Alter {
	return a.WithHints("").Without(func(c syntax.Clause) bool {
		named := func(name string) bool { return strings.EqualFold(name, c.Name) }
		kept := slices.ContainsFunc(t.Indexes, func(i mysql.Index) bool { return i.Unique && named(i.Name) }) ||
			settings.MariaDB && slices.ContainsFunc(t.Definition.Checks, func(check syntax.Item) bool { return named(check.Name) })
		return c.Action == syntax.DropForeignKey || c.Action == syntax.ChangeCheck || c.Action == syntax.DropConstraint && !kept
	})
}
