package spec

import (
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Group is the rebuilds that end in one swap. Mostly there is one. There are several when a change
// of type must reach both ends of a foreign key at once.
type Group []*Rebuild

// Has reports whether the table is one of those that are rebuilt.
func (g Group) Has(table syntax.Name) bool {
	return slices.ContainsFunc(g, func(r *Rebuild) bool { return r.Before.Name == table })
}

// Owns reports whether a trigger or a foreign key is a temporary one of the group's.
func (g Group) Owns(name string) bool {
	return slices.ContainsFunc(g, func(r *Rebuild) bool { return strings.HasPrefix(name, r.ObjectPrefix()) })
}

// BridgeLock is the quoted name of the lock that shows MariaDB's bridge triggers that instep is alive.
func (g Group) BridgeLock() string { return mysql.LockName("bridge", g[0].Token) }

// String names the tables for people.
func (g Group) String() string {
	names := make([]string, len(g))
	for i, r := range g {
		names[i] = r.Before.Name.String()
	}
	return strings.Join(names, ", ")
}
