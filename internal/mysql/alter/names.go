package alter

import (
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/mysql/syntax"
)

const maxNameLength = 64

// newState names a rebuild's objects.
func newState(r *rehearsal, suffix string, keepOld bool) *rebuildState {
	s := &rebuildState{change: r.change, Settings: r.settings, Token: newToken(), KeepOld: keepOld}
	table := r.Before.Name
	// Short enough for the constraint names that the server derives from it.
	stem := string([]rune(table.Name)[:min(utf8.RuneCountInString(table.Name), 30)])
	s.Old = table.Sibling(stem + "_instep_old_" + s.Token)
	if s.Shadow = table.Sibling(stem + "_instep_new_" + s.Token); suffix != "" {
		s.Shadow = table.Sibling(table.Name + suffix)
	}
	if r.triggers {
		s.Log = table.Sibling(stem + "_instep_new_" + s.Token + "_keys")
	}
	if len(s.sharedChecks()) > 0 {
		s.Private = homeSchema + "_shadow_" + s.Token
	}
	return s
}

// renamedWith gives the name that a constraint has after its table is renamed. The server renames
// those that begin with the table's name and the infix.
func renamedWith(constraint, infix string, from, to syntax.Name) string {
	if rest, ok := strings.CutPrefix(constraint, from.Name+infix); ok {
		return to.Name + infix + rest
	}
	return constraint
}

// shadowChecks returns the checks under the names that will be right after the swap.
func (s *rebuildState) shadowChecks() []syntax.Item {
	checks := slices.Clone(s.After.Definition.Checks)
	for i := 0; i < len(checks) && !s.Settings.MariaDB; i++ {
		checks[i].Name = renamedWith(checks[i].Name, "_chk_", s.Before.Name, s.Shadow)
	}
	slices.SortFunc(checks, byName)
	return checks
}

func hasItem(items []syntax.Item, name string) bool {
	return slices.ContainsFunc(items, func(item syntax.Item) bool { return item.Name == name })
}

func byName(a, b syntax.Item) int { return strings.Compare(a.Name, b.Name) }

// sharedChecks returns the table's checks whose names the shadow needs too. A name is unique in
// its schema, and an enforced check cannot be added or renamed without copying the table. So such
// a shadow is built in another schema, and the table gives the names up during the swap. On
// MariaDB each table has names of its own.
func (s *rebuildState) sharedChecks() []syntax.Item {
	if s.Settings.MariaDB {
		return nil
	}
	wanted := s.shadowChecks()
	return slices.DeleteFunc(slices.Clone(s.Before.Definition.Checks), func(old syntax.Item) bool {
		return !slices.ContainsFunc(wanted, func(c syntax.Item) bool { return strings.EqualFold(c.Name, old.Name) })
	})
}

// neighbours returns the table, then those at the other ends of its foreign keys.
func neighbours(c change) []syntax.Name {
	names := []syntax.Name{c.Before.Name}
	for _, fk := range slices.Concat(c.Before.ForeignKeys(), c.After.ForeignKeys()) {
		for _, name := range []syntax.Name{fk.Child, fk.Parent} {
			if !slices.Contains(names, name) && name != c.After.Name {
				names = append(names, name)
			}
		}
	}
	return names
}
