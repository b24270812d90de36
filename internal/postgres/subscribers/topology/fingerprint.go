package topology

import (
	"context"
	_ "embed"
	"slices"

	"instep/internal/postgres"
)

//go:embed sql/fingerprints.sql
var fingerprintsSQL string

// Fingerprint describes a table that the source replicates, as far as a subscriber depends on it.
type Fingerprint struct {
	Table   string
	Columns string
	// Identity says how its rows are found, and Constraints are what refuses a row.
	Identity    string
	Constraints []string
	// Only a rewrite by ALTER changes both its file and its columns' entries in the catalog.
	File    uint32
	Entries string
}

// Fingerprints describes each table that the source replicates, as q sees it.
func (top *Topology) Fingerprints(ctx context.Context, q postgres.Querier) ([]Fingerprint, error) {
	return postgres.Rows[Fingerprint](ctx, q, fingerprintsSQL, postgres.CopyNames)
}

// BreakingChange says what has happened to the table since some earlier fingerprints that would stop a
// subscriber or leave it with other values. It returns "" if nothing has.
func (f Fingerprint) BreakingChange(earlier []Fingerprint) string {
	i := slices.IndexFunc(earlier, func(was Fingerprint) bool { return was.Table == f.Table })
	if i < 0 {
		return "is new"
	}
	was := earlier[i]
	switch {
	case was.Columns != f.Columns:
		return "has other columns"
	case was.Identity != f.Identity:
		return "has another key or replica identity"
	case slices.ContainsFunc(was.Constraints, func(c string) bool { return !slices.Contains(f.Constraints, c) }):
		return "has lost a constraint or a unique index"
	case was.File != f.File && was.Entries != f.Entries:
		return "has been rewritten"
	}
	return ""
}
