package sink

import (
	"context"
	"errors"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/lake"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// Check reports whether the lake can be reached. It writes nothing, and so cannot tell whether the store
// would take a write.
func (s *Sink) Check(ctx context.Context) ([]check.Finding, error) {
	f := check.Finding{Name: "the lake at " + s.Location.String()}
	if err := s.Location.Probe(ctx); err != nil {
		f.Problem, f.Advice = err.Error(), "see that the copy's URL is right, and that this user may write there"
	}
	return []check.Finding{f}, nil
}

// Rehearse says what a run would do to bring a table among the lake's to a prospect, or why it could not.
func Rehearse(tables []*lake.Table, owner string, p replicate.Prospect) (string, error) {
	if p.Problem != "" {
		return "", errors.New(p.Problem)
	}
	home := &lake.Table{}
	if i := slices.IndexFunc(tables, func(t *lake.Table) bool { return t.Name == p.Table.Name }); i >= 0 {
		home = tables[i]
		if home.Err != nil || home.Owner() != owner {
			return "", inTheWay(home)
		}
	}
	if i := slices.IndexFunc(tables, func(t *lake.Table) bool { return t.Err == nil && t.Owner() == owner && t.Holder() == p.Table.ID }); i >= 0 {
		home = tables[i]
	}
	have := &schema.Table{}
	if len(home.Schemas) > 0 {
		have = home.Schema().Table()
	}
	stored, _, _ := asStored(p.Table, have, nil) // only a fill can fail
	plan, err := home.Plan(stored, nil)
	if err != nil || len(home.Schemas) == 0 {
		return "it will be loaded", err
	}
	changes := plan.Schema.Changes(home.Schema())
	if home.Name != p.Table.Name {
		changes = slices.Insert(changes, 0, "rename the table "+home.Name.String())
	}
	switch {
	case p.Reload != "":
		changes = append(changes, "it will be loaded again, since "+p.Reload)
	case plan.Rewrite != "":
		changes = append(changes, "its files will be written again, since "+plan.Rewrite)
	}
	return strings.Join(changes, "; "), nil
}
