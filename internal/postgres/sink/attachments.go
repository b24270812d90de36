package sink

import (
	"context"
	_ "embed"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/replicate"
)

var (
	//go:embed sql/attachments.sql
	attachmentsSQL string
	//go:embed sql/grants.sql
	grantsSQL string
	//go:embed sql/default_grants.sql
	defaultGrantsSQL string
	//go:embed sql/bare.sql
	bareSQL string
)

// attachment is something of the users' that has to make way while a column changes.
type attachment struct {
	what string
	make []string
	// optional says that it goes with its column, unless another has taken that one's name.
	optional bool
}

func statements(ctx context.Context, q querier, sql string, args ...any) ([]string, error) {
	rows, _ := q.Query(ctx, sql, args...) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// setAside removes the views that use the changing or the leaving columns, and notes all else that goes
// with the leaving ones. Whatever it does not know makes the server refuse the change.
func (c *commit) setAside(r *relation, ownKey string, changing, leaving []int16, forGood bool) ([]attachment, error) {
	if len(changing)+len(leaving) == 0 {
		return nil, nil
	}
	type found struct {
		What         string
		View         uint32
		Remove       string
		Make, Finish []string
	}
	rows, _ := c.writer.Query(c.ctx, attachmentsSQL, r.oid, slices.Concat(changing, leaving), append([]int16{}, leaving...), ownKey) // CollectRows has the error
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[found])
	if err != nil {
		return nil, err
	}
	attachments := make([]attachment, len(all))
	for i, f := range slices.Backward(all) {
		var grants []string
		if f.View != 0 {
			grants, err = statements(c.ctx, c.writer, grantsSQL, f.View)
		}
		if err == nil && f.Remove != "" {
			err = c.run(f.Remove)
		}
		if err != nil {
			return nil, inTheWay(f.What, err)
		}
		attachments[i] = attachment{f.What, slices.Concat(f.Make, grants, f.Finish), forGood && f.View == 0}
	}
	return attachments, nil
}

func (c *commit) putBack(attachments []attachment) error {
	for _, a := range attachments {
		if len(a.make) == 0 {
			continue
		}
		err := c.try(func() error { return c.run(a.make...) })
		if err != nil && (!a.optional || postgres.Passing(err) || blocked(err)) {
			return inTheWay(a.what, err)
		}
	}
	return nil
}

func inTheWay(what string, err error) error {
	if postgres.Passing(err) || blocked(err) {
		return err
	}
	return replicate.Faultf("%s in the copy cannot follow the table's new definition: %s; drop or change it there", what, postgres.Message(err))
}
