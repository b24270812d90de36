package shadow

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/announce"
)

func (all exchanges) readNotices(ctx context.Context, conn *pgx.Conn) error {
	for _, e := range all {
		if err := e.readNotice(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}

// readNotice works out what the copies are told of the swap. It takes the constants from a row of the shadow.
func (e *exchange) readNotice(ctx context.Context, conn *pgx.Conn) error {
	s := e.state
	announces, err := postgres.Holds(ctx, conn, announce.CanSwapSQL)
	if err != nil || !announces || s.Values == nil {
		return err
	}
	e.notice = &announce.Notice{Converted: s.Values.Converted, Fill: map[string]*string{}}
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		for name, value := range postgres.Printing {
			sql := "SELECT pg_catalog.set_config(" + postgres.Literal(name) + ", " + postgres.Literal(value) + ", true)"
			if err := postgres.ExecAll(ctx, tx, sql); err != nil {
				return err
			}
		}
		for _, name := range s.Values.Constant {
			sql := fmt.Sprintf("SELECT CASE num_nulls(%[1]s) WHEN 0 THEN format('%%s', %[1]s) END FROM %s LIMIT 1",
				postgres.Ident(name), s.shadow())
			values, err := postgres.Rows[struct{ Text *string }](ctx, tx, sql)
			if err != nil {
				return err
			}
			if len(values) > 0 {
				e.notice.Fill[name] = values[0].Text
			}
		}
		return nil
	})
}

// announcement is the statements around the swap that tell the copies what it means.
type announcement struct{ before, after []string }

// announcement must be called with the table locked.
func (e *exchange) announcement(ctx context.Context, q postgres.Querier) (announcement, error) {
	if e.notice == nil {
		return announcement{}, nil
	}
	table := e.state.Tree.Root().OID
	var successor uint32
	var publications string
	err := q.QueryRow(ctx, `SELECT $3::text::regclass::oid, ARRAY(SELECT pubname FROM pg_catalog.pg_publication p
		JOIN pg_catalog.pg_publication_rel ON prpubid = p.oid WHERE prrelid = $1 AND pubname ~ $2)::text`,
		table, postgres.CopyNames, e.state.shadow()).Scan(&successor, &publications)
	if err != nil {
		return announcement{}, postgres.Explained(err)
	}
	before, after := e.notice.SwapSQL(table, successor, publications)
	return announcement{before: []string{before}, after: []string{after}}, nil
}
