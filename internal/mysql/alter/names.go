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
	s := &rebuildState{change: r.change, Settings: r.settings, KeepOld: keepOld}
	s.nameTables(r.triggers)
	if suffix != "" {
		s.Shadow.Name = r.Before.Name.Name + suffix
	}
	s.Renamed = s.temporaryCheckNames()
	return s
}

func (s *rebuildState) nameTables(keyLog bool) {
	table := s.Before.Name
	s.Token = newToken()
	stem := shortened(table.Name, 30) // for the constraint names that the server derives from it
	s.Old = table.Sibling(stem + "_instep_old_" + s.Token)
	s.Shadow = table.Sibling(stem + "_instep_new_" + s.Token)
	if keyLog {
		s.Log = table.Sibling(stem + "_instep_new_" + s.Token + "_keys")
	}
}

func shortened(name string, characters int) string {
	return string([]rune(name)[:min(utf8.RuneCountInString(name), characters)])
}

// renamedWith gives the name that a constraint has after its table is renamed. The server renames
// those that begin with the table's name and the infix.
func renamedWith(constraint, infix string, from, to syntax.Name) string {
	if rest, ok := strings.CutPrefix(constraint, from.Name+infix); ok {
		return to.Name + infix + rest
	}
	return constraint
}

// shadowChecks returns the checks under the names that they have on the shadow.
func (s *rebuildState) shadowChecks() []syntax.Item {
	checks := slices.Clone(s.After.Definition.Checks)
	for i := 0; i < len(checks) && !s.Settings.MariaDB; i++ {
		checks[i].Name = renamedWith(checks[i].Name, "_chk_", s.Before.Name, s.Shadow)
		for _, renamed := range s.Renamed {
			if renamed.Name == checks[i].Name && !s.Second {
				checks[i].Name = renamed.Temporary
			}
		}
	}
	slices.SortFunc(checks, byName)
	return checks
}

func hasItem(items []syntax.Item, name string) bool {
	return slices.ContainsFunc(items, func(item syntax.Item) bool { return item.Name == name })
}

func byName(a, b syntax.Item) int { return strings.Compare(a.Name, b.Name) }

// sharedChecks returns the table's checks whose names the shadow needs too. On MariaDB each table
// has names of its own.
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
