package running

import (
	"context"
	"fmt"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// Generations makes and changes the tables' live generations in the sink.
type Generations struct {
	sink    contract.TableStore
	typing  typing.Rules
	unsaved *Unsaved
	epoch   uint32
	created int
}

// NewGenerations returns the maker of one claim's generations, whose ids begin with its epoch.
func NewGenerations(sink contract.TableStore, rules typing.Rules, unsaved *Unsaved, epoch uint32) *Generations {
	return &Generations{sink: sink, typing: rules, unsaved: unsaved, epoch: epoch}
}

// Create gives a table an empty live generation.
func (g *Generations) Create(ctx context.Context, t *Table) error {
	g.created++
	live := &contract.Generation{
		ID: fmt.Sprintf("%d_%d", g.epoch, g.created), Born: t.Name(), Table: t.State.Copied,
		Excluded: t.State.Excluded.IDs(), RefusesNullArrays: g.RefusesNullArrays(t),
	}
	if err := g.sink.Create(ctx, live); err != nil {
		return err
	}
	t.State.Live = live
	g.unsaved.AddUrgent(t)
	return nil
}

// Evolve takes a table's live generation to another version. After an error the table has none.
func (g *Generations) Evolve(ctx context.Context, t *Table, to *schema.Table, fill map[schema.ColumnID]schema.Value) error {
	next := *t.State.Live
	next.Table = to
	next.Excluded = t.State.Excluded.IDs()
	next.RefusesNullArrays = g.RefusesNullArrays(t)
	if err := g.sink.Evolve(ctx, t.State.Live, &next, fill); err != nil {
		t.State.Live = nil
		return err
	}
	t.State.Live = &next
	return nil
}

// RefusesNullArrays reports whether a NULL array must stop the table.
func (g *Generations) RefusesNullArrays(t *Table) bool {
	return g.typing.Under(t.State.Mapping).RefusesNullArrays
}
