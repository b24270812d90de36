package rehearsal

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"instep/internal/postgres/alter/catalog"
	"instep/internal/schema"
)

//go:embed sql/narrow.sql
var narrowSQL string

// reviewTypes finds the digits that a change of type loses, and what a wider integer leaves narrow, such as its sequence.
func reviewTypes(ctx context.Context, clones *Clones, live catalog.Tree, before catalog.Definition) (losses, notes []string, err error) {
	after, err := clones.Definition(ctx, live)
	if err != nil {
		return nil, nil, err
	}
	for _, was := range before.Columns {
		now, kept := after.Column(was.Number)
		if !kept || now.Type == was.Type {
			continue
		}
		if rounds(was, now) {
			losses = append(losses, fmt.Sprintf("precision in column %s, from %s to %s", was.Name, was.Type, now.Type))
		}
		if !widensInteger(was, now) {
			continue
		}
		narrow, err := catalog.QualifiedTexts(ctx, clones.conn, narrowSQL, live.Root().OID, was.Name, now.TypeOID)
		if err != nil {
			return nil, nil, err
		}
		notes = append(notes, narrow...)
	}
	return losses, notes, nil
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
