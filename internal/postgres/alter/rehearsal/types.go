package rehearsal

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/schema"
)

//go:embed sql/narrow.sql
var narrowSQL string

// Note says that a sequence, or a column of another table, stays narrower than a column that has been widened.
type Note struct {
	Text             string
	Relation, Column string
}

// reviewTypes finds the digits that a change of type loses, and what a wider integer leaves narrow, such as its sequence.
func (r *Rehearsal) reviewTypes(ctx context.Context, result *Result) error {
	for _, was := range result.Before.Columns {
		now, kept := result.After.Column(was.Number)
		if !kept || now.Type == was.Type {
			continue
		}
		if rounds(was, now) {
			result.Losses = append(result.Losses, fmt.Sprintf("precision in column %s, from %s to %s", was.Name, was.Type, now.Type))
		}
		if !widensInteger(was, now) {
			continue
		}
		name, err := r.Clones.liveColumn(ctx, result.Table, was)
		if err != nil {
			return err
		}
		err = catalog.Qualified(ctx, r.Conn, func() error {
			narrow, err := postgres.Rows[Note](ctx, r.Conn, narrowSQL, result.Table.Root().OID, name, now.TypeOID)
			result.Notes = append(result.Notes, narrow...)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func widensInteger(was, now catalog.Column) bool {
	unlimited := now.TypeOID == pgtype.NumericOID && now.Modifier < 0
	return was.Logical().Kind == schema.Int && (was.Logical().FitsIn(now.Logical()) || unlimited)
}

// rounds reports whether a cast gives a near value where it cannot give the same.
func rounds(was, now catalog.Column) bool {
	from, to := was.Logical(), now.Logical()
	fromNumeric := was.TypeOID == pgtype.NumericOID
	switch to.Kind {
	case schema.Int, schema.Decimal:
		return from.Kind == schema.Float || fromNumeric && (from.Kind != schema.Decimal || from.Scale > to.Scale)
	case schema.Float:
		return fromNumeric || from.Kind == schema.Float && from.Size > to.Size || from.Kind == schema.Int && from.Size >= to.Size
	case schema.Date, schema.Timestamp, schema.Instant:
		return (from.Kind == schema.Timestamp || from.Kind == schema.Instant) && (to.Kind == schema.Date || from.Size > to.Size)
	}
	return false
}
