package subscribers

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// Resend is a column whose values only the source can compute. It writes every row again, unchanged,
// which sends them down the stream.
type Resend struct {
	Table  schema.Name `json:"table"`
	Column string      `json:"column"`
}

func (o *Orderer) resend(ctx context.Context, t *table, name, why string) error {
	if t.fresh || !t.anyReplica(func(r *replica) bool { return !r.Listed || r.column(name) != nil }) {
		return nil
	}
	ruled, err := postgres.Holds(ctx, o.fleet.Source.Pool, "EXISTS (SELECT FROM pg_rewrite WHERE ev_class = to_regclass($1) AND ev_type = '2')", ident(t.Name))
	obstacle := ""
	switch {
	case err != nil:
		return err
	case len(t.slony) > 0:
		obstacle = "Slony-I sends only values that change"
	case t.exact() || t.anywhere(func(s *shape) bool { return slices.Contains(s.Key, name) }):
		obstacle = "a subscriber would need that column to find the rows"
	case t.anyReplica(func(r *replica) bool { return r.NoUpdates }) || t.Identity == "" && !t.Full:
		obstacle = "the table's updates are not published"
	case ruled:
		obstacle = "the table has a rule on UPDATE"
	default:
		o.resends = append(o.resends, resending{t, name})
		o.note("column %s is then written again in every row, without firing triggers, to send its values to the subscribers: %s", name, why)
		return nil
	}
	return fmt.Errorf("the values of column %s of %s must be sent to the subscribers, because %s, and cannot be: %s\n  add a plain column, fill it with UPDATE, and then give it its default and constraints",
		name, t.Name, why, obstacle)
}

type resending struct {
	table  *table
	column string
}
