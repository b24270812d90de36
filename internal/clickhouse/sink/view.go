package sink

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// views keeps the view through which readers see each table.
type views struct {
	db            *clickhouse.DB
	names         naming
	catalog       *catalog
	finalSettings string
	shown         shownViews
}

// show points a table's view at a generation. It leaves one that was widened for rows that are still to be replayed.
func (v *views) show(ctx context.Context, g *contract.Generation) error {
	evolved := v.shown.show(g)
	view, err := v.catalog.object(ctx, v.names.view(g.Table.Name))
	if err != nil {
		return classify(err)
	}
	if view.label.Widens != "" && view.label.Owner == v.catalog.owner && view.label.Widens == versionMark(g) && !evolved {
		return nil
	}
	return v.create(ctx, g, g.Table, "")
}

// create shows a generation in the columns of a table. See label for widens.
func (v *views) create(ctx context.Context, g *contract.Generation, t *schema.Table, widens string) error {
	name := v.names.view(g.Table.Name)
	o, err := v.catalog.object(ctx, v.names.storage(g))
	if err != nil {
		return classify(err)
	}
	sel, err := v.selection(o, t)
	if err != nil {
		return err
	}
	// A view keeps the types that its query had when it was made, and casts to them.
	query := sel.viewQuery()
	types := sel.each(func(i int, _ schema.Column) string { return typeName(sel.stored[i].origin.Type, false) })
	want := label{Owner: v.catalog.owner, Role: viewRole, Of: g.Table.Name, Shape: fingerprint(query + types), Widens: widens}
	if view, err := v.catalog.object(ctx, name); err != nil || view.label == want {
		return classify(err)
	}
	if err := v.catalog.checkMayCreate(ctx, name, want); err != nil {
		return err
	}
	return classify(v.catalog.ddl(ctx, name, "CREATE OR REPLACE VIEW "+v.db.Table(name)+" AS ("+query+") "+comment(want)))
}

// showAgain gives the log of a dropped table its view back, after that has had to go for an excluded column.
func (v *views) showAgain(ctx context.Context, name schema.Name, generations []*contract.Generation) error {
	var last *contract.Generation
	for _, g := range generations {
		if g.Dropped != nil && g.Dropped.Name == name && (last == nil || g.Dropped.At.After(last.Dropped.At)) {
			last = g
		}
	}
	view, err := v.catalog.object(ctx, v.names.view(name))
	if last == nil || err != nil || view.exists {
		return classify(err)
	}
	return v.show(ctx, last.Renamed(name))
}

// selection finds a table's columns among those that an object stores. Views and scans both read through one.
func (v *views) selection(o *object, t *schema.Table) (*selection, error) {
	names, err := o.storedNames(t)
	if err != nil {
		return nil, err
	}
	sel := &selection{
		table:         t,
		from:          v.db.Table(o.name),
		names:         names,
		log:           v.names.log,
		marksUnknown:  slices.Contains(o.names, unknownColumn),
		finalSettings: v.finalSettings,
	}
	prefix := "_instep_"
	for slices.ContainsFunc(t.Columns, func(c schema.Column) bool { return strings.HasPrefix(c.Name, prefix) }) {
		prefix += "_"
	}
	for i, c := range t.Columns {
		sel.stored = append(sel.stored, o.columns[o.holder(t, c)])
		sel.aliases = append(sel.aliases, fmt.Sprint(prefix, i+1))
	}
	return sel, nil
}

func fingerprint(query string) string {
	sum := sha256.Sum256([]byte(query))
	return hex.EncodeToString(sum[:8])
}
