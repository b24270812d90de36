package alter

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// column is a column of a clone. Its number stays the same through an ALTER.
type column struct {
	Number    int16
	Name      string
	Type      string
	OID       uint32
	Modifier  int32
	NotNull   bool
	Generated bool
	// Defaulted says that a row which does not give it might not get NULL.
	Defaulted bool
}

// contents is a clone at one moment.
type contents struct {
	tree    []relation // of the clone itself
	columns []column
	items   []item
}

func (st *stage) contents(ctx context.Context, live []relation) (c contents, err error) {
	oid, err := oidOf(ctx, st, live[0].clone())
	if err != nil {
		return c, err
	}
	c.tree, err = readTree(ctx, st, oid, "")
	if err != nil {
		return c, err
	}
	c.items, err = readItems(ctx, st, c.tree, nil)
	if err != nil {
		return c, err
	}
	return c, qualified(ctx, st, func() error {
		rows, _ := st.Query(ctx, `SELECT attnum, attname::text, format_type(atttypid, atttypmod), atttypid, atttypmod, attnotnull, attgenerated <> '',
			  atthasdef OR attidentity <> '' OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid)
			FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, oid) // CollectRows has the error
		c.columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[column])
		return err
	})
}

func (c contents) column(number int16) (column, bool) {
	if i := slices.IndexFunc(c.columns, func(o column) bool { return o.Number == number }); i >= 0 {
		return c.columns[i], true
	}
	return column{}, false
}

// added returns the items of a kind that an earlier moment did not have.
func (c contents) added(before contents, kind itemKind) []item {
	return slices.DeleteFunc(slices.Clone(c.items), func(it item) bool {
		return it.Kind != kind || slices.ContainsFunc(before.items, func(was item) bool { return was.Kind == kind && was.OID == it.OID })
	})
}

// remark notes the digits that a change of type loses, and what it leaves narrow.
func (p *planner) remark(ctx context.Context, live []relation, before contents, step *migrate.Step) error {
	after, err := p.contents(ctx, live)
	if err != nil {
		return err
	}
	for _, was := range before.columns {
		now, kept := after.column(was.Number)
		if !kept || now.Type == was.Type {
			continue
		}
		from, to := postgres.TypeOf(was.OID, was.Modifier, false), postgres.TypeOf(now.OID, now.Modifier, false)
		if rounds(from, to, was.OID) {
			step.Drops = append(step.Drops, fmt.Sprintf("precision in column %s, from %s to %s", was.Name, was.Type, now.Type))
		}
		unlimited := now.OID == pgtype.NumericOID && now.Modifier < 0
		if from.Kind != schema.Int || !from.FitsIn(to) && !unlimited {
			continue
		}
		var notes []string
		err := qualified(ctx, p, func() (err error) {
			notes, err = postgres.Texts(ctx, p, narrowSQL, live[0].OID, was.Name, now.OID)
			return err
		})
		if err != nil {
			return err
		}
		step.Notes = append(step.Notes, notes...)
	}
	return nil
}

// rounds reports whether a cast gives a near value where it cannot give the same.
func rounds(from, to schema.Type, fromOID uint32) bool {
	fractional := from.Kind == schema.Float || fromOID == pgtype.NumericOID && (from.Kind != schema.Decimal || from.Scale > to.Scale)
	switch to.Kind {
	case schema.Int, schema.Decimal:
		return fractional
	case schema.Float:
		return fromOID == pgtype.NumericOID || from.Size > to.Size && from.Kind == schema.Float || from.Kind == schema.Int && from.Size >= to.Size
	case schema.Date, schema.Timestamp, schema.Instant:
		return (from.Kind == schema.Timestamp || from.Kind == schema.Instant) && (to.Kind == schema.Date || from.Size > to.Size)
	}
	return false
}

func drops(p part) []string {
	lost := []string{}
	for _, c := range p.Commands() {
		if c.Subtype == pg.AlterTableType_AT_DropColumn {
			lost = append(lost, "column "+c.Name)
		}
	}
	switch kind := p.Node.GetDropStmt().GetRemoveType(); {
	case kind == pg.ObjectType_OBJECT_TABLE:
		for _, table := range p.Dropped() {
			lost = append(lost, "table "+table.Relname)
		}
	case p.Node.GetDropStmt().GetBehavior() == pg.DropBehavior_DROP_CASCADE && slices.Contains([]pg.ObjectType{pg.ObjectType_OBJECT_SCHEMA, pg.ObjectType_OBJECT_TYPE, pg.ObjectType_OBJECT_DOMAIN, pg.ObjectType_OBJECT_EXTENSION}, kind):
		lost = append(lost, "the tables and columns that CASCADE reaches")
	case p.Node.GetDeleteStmt() != nil:
		lost = append(lost, "the rows that it deletes")
	}
	for _, table := range p.Node.GetTruncateStmt().GetRelations() {
		lost = append(lost, "every row of "+table.GetRangeVar().Relname)
	}
	return lost
}
