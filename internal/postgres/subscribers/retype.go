package subscribers

import (
	"context"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

func (a *alterTable) retype(ctx context.Context, c *pg.AlterTableCmd) error {
	t := a.table
	definition := c.Def.GetColumnDef()
	using := definition.RawDefault
	to, err := a.stmt.rehearsal.probe(ctx, a.stmt.tx.plan.ID, &pg.ColumnDef{TypeName: definition.TypeName})
	if err != nil {
		return err
	}
	when := inStream
	if from := t.source.column(c.Name); from != nil && to.known {
		plainCast := using == nil || syntax.IsColumn(using, c.Name, from.logical().Kind == schema.Int)
		sentAsText := !t.anyReplica(func(r *replica) bool { return r.link.Subscription.Binary })
		if plainCast && sentAsText && !t.needsSameColumns() {
			when = castTiming(*from, to.column)
		}
	}
	if _, err := a.send(ctx, when, c); err != nil {
		return err
	}
	for _, s := range t.shapes() {
		if column := s.column(c.Name); column != nil {
			column.Type, column.Modifier = to.column.Type, to.column.Modifier
		}
	}
	if using == nil {
		return nil
	}
	repeatable, err := a.stmt.rehearsal.repeatable(ctx, using)
	if err != nil || repeatable {
		return err
	}
	return a.resend(ctx, c.Name, "its USING does not give the same values on every server")
}

// castTiming says when a subscriber must follow a cast. It may be apart from the source only if a
// value is the same text in both types, or the same after padding. A real's text means another
// number as a double.
func castTiming(from, to column) timing {
	was, now := from.logical(), to.logical()
	switch {
	case from.Type == to.Type && from.Modifier == to.Modifier:
		return afterSource
	case was.Kind == schema.Float:
		return inStream
	case was.FitsIn(now), to.Type == pgtype.NumericOID && to.Modifier < 0 && (was.Kind == schema.Int || was.Kind == schema.Decimal),
		now == schema.Type{Kind: schema.Text} && (was.Kind == schema.Int || was.Kind == schema.UUID):
		return beforeSource
	case now.FitsIn(was) && now.Scale == was.Scale && was.Kind != schema.Timestamp && was.Kind != schema.Instant:
		return afterSource
	}
	return inStream
}
