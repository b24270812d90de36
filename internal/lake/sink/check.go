package sink

import (
	"context"
	"errors"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/lake"
	"instep/internal/replicate/preview"
	"instep/internal/schema"
)

// Check reports whether the lake can be reached. It writes nothing, and so cannot tell whether the store
// would take a write.
func (s *Sink) Check(ctx context.Context) ([]check.Finding, error) {
	f := check.Finding{Name: "the lake at " + s.config.Location.String()}
	if err := s.config.Location.Probe(ctx); err != nil {
		f.Problem = err.Error()
		f.Advice = "see that the copy's URL is right, and that this user may write there"
	}
	return []check.Finding{f}, nil
}

// Rehearse says what a run would do to bring a table among the lake's to its state in the source, or why it could not.
func Rehearse(tables []*lake.Table, owner string, p preview.Table) (string, error) {
	if p.Problem != "" {
		return "", errors.New(p.Problem)
	}
	present := &lake.Table{}
	if i := slices.IndexFunc(tables, func(t *lake.Table) bool { return t.Name == p.Table.Name }); i >= 0 {
		present = tables[i]
		if present.Err != nil || present.Owner() != owner {
			return "", inTheWay(present)
		}
	}
	copiesIt := func(t *lake.Table) bool { return t.Err == nil && t.Owner() == owner && t.SourceTable() == p.Table.ID }
	if i := slices.IndexFunc(tables, copiesIt); i >= 0 {
		present = tables[i]
	}
	have := &schema.Table{}
	if len(present.Schemas) > 0 {
		have = present.Schema().Table()
	}
	stored, _, _ := asStored(p.Table, have, nil) // only a fill can fail
	plan, err := present.Plan(stored, nil)
	if err != nil || len(present.Schemas) == 0 {
		return "it will be loaded", err
	}
	changes := plan.Schema.Changes(present.Schema())
	if present.Name != p.Table.Name {
		changes = slices.Insert(changes, 0, "rename the table "+present.Name.String())
	}
	switch {
	case p.Reload != "":
		changes = append(changes, "it will be loaded again, since "+p.Reload)
	case plan.Rewrite != "":
		changes = append(changes, "its files will be written again, since "+plan.Rewrite)
	}
	return strings.Join(changes, "; "), nil
}
