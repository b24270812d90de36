package sink

import (
	"context"
	"errors"
	"maps"
	"slices"

	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/lake/warehouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// writers are those of a copy's tables. The sink's lock guards them.
type writers struct {
	tables map[schema.Name]*lake.Writer
	// hidden are the drafts, by their generation's id, and the dropped tables that are to be erased.
	hidden map[string]*lake.Writer
}

func (ws *writers) all() []*lake.Writer {
	return slices.AppendSeq(slices.Collect(maps.Values(ws.tables)), maps.Values(ws.hidden))
}

// find returns a table that matches, or nil.
func (ws *writers) find(match func(*lake.Writer) bool) *lake.Writer {
	for _, w := range ws.tables {
		if match(w) {
			return w
		}
	}
	return nil
}

var errLost = contract.Reloadf("the lake no longer has its rows")

// of returns the draft or the table that holds a generation.
func (ws *writers) of(g *contract.Generation) (*lake.Writer, error) {
	holds := func(w *lake.Writer) bool {
		return w != nil && w.Table.Generation() == g.ID && w.Table.SourceTable() == g.Table.ID
	}
	w := ws.hidden[g.ID]
	if w == nil {
		w = ws.tables[g.Table.Name]
		if !holds(w) {
			w = ws.find(holds)
		}
	}
	if w == nil || w.Table.Err != nil {
		return nil, errLost
	}
	return w, nil
}

// checkName returns a contract.Fault if a table that is not the copy's has a name.
func (ws *writers) checkName(ctx context.Context, l *lake.Lake, name schema.Name) error {
	if ws.tables[name] != nil {
		return nil
	}
	t, err := l.Table(ctx, name)
	switch {
	case errors.Is(err, lake.ErrNoTable):
		return nil
	case t == nil || err != nil && !warehouse.IsDamage(err) && !contract.Is[catalog.Refusal](err):
		return err
	}
	return contract.Fault{Err: inTheWay(t)}
}
