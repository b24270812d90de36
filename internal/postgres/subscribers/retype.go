package subscribers

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

func (o *Orderer) retype(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	definition := c.Def.GetColumnDef()
	to, err := o.probe(ctx, &pg.ColumnDef{TypeName: definition.TypeName})
	if err != nil {
		return err
	}
	class, using := at, definition.RawDefault
	if from := t.column(c.Name); from != nil && to.known && !t.exact() && !t.anyReplica(func(r *replica) bool { return r.link.Binary }) &&
		(using == nil || syntax.IsColumn(using, c.Name, from.logical().Kind == schema.Int)) {
		class = direction(*from, to.column)
	}
	if _, err := o.send(ctx, class, t, c); err != nil {
		return err
	}
	for _, s := range t.shapes() {
		if column := s.column(c.Name); column != nil {
			column.Type, column.Modifier = to.Type, to.Modifier
		}
	}
	if using == nil {
		return nil
	}
	if repeatable, err := o.repeatable(ctx, using); err != nil || repeatable {
		return err
	}
	return o.resend(ctx, t, c.Name, "its USING does not give the same values on every server")
}

func (c column) logical() schema.Type { return postgres.TypeOf(c.Type, c.Modifier, false) }

// direction says when a subscriber must follow a cast. It may be apart from the source only if a
// value is the same text in both types, or the same after padding. A real's text means another
// number as a double.
func direction(from, to column) class {
	was, now := from.logical(), to.logical()
	switch {
	case from.Type == to.Type && from.Modifier == to.Modifier:
		return after
	case was.Kind == schema.Float:
		return at
	case was.FitsIn(now), to.Type == pgtype.NumericOID && to.Modifier < 0 && (was.Kind == schema.Int || was.Kind == schema.Decimal),
		now == schema.Type{Kind: schema.Text} && (was.Kind == schema.Int || was.Kind == schema.UUID):
		return before
	case now.FitsIn(was) && now.Scale == was.Scale && was.Kind != schema.Timestamp && was.Kind != schema.Instant:
		return after
	}
	return at
}

// repeatable reports whether an expression gives the same for a row on any server, under the pinned
// settings. It goes by the functions' names, so an overload that is not counts against the others.
func (o *Orderer) repeatable(ctx context.Context, expression *pg.Node) (bool, error) {
	if len(syntax.Find[*pg.SQLValueFunction](expression)) > 0 || slices.ContainsFunc(syntax.Find[*pg.A_Const](expression), syntax.IsClock) {
		return false, nil
	}
	names := []string{}
	for _, call := range syntax.Find[*pg.FuncCall](expression) {
		names = append(names, syntax.RelationOf(call.Funcname).Relname)
	}
	return postgres.Holds(ctx, o.stage, `SELECT coalesce(bool_and(coalesce(provolatile = 'i' OR provolatile = 's' AND pronamespace = 'pg_catalog'::regnamespace
		  AND proname !~ '^(now|age|version|(transaction|statement)_timestamp|(current|pg|txid|inet|has|to_reg).*)$', false)), true)
		FROM unnest($1::text[]) name LEFT JOIN pg_catalog.pg_proc ON proname = name`, names)
}
