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
	hindrances, err := postgres.Texts(ctx, o.fleet.Source.Pool, familySQL+`
		SELECT 'the table has a rule on UPDATE' FROM pg_rewrite WHERE ev_class IN (TABLE family) AND ev_type = '2'
		UNION ALL SELECT format('its check %I is NOT VALID, and may refuse a row that is written again', conname) FROM pg_constraint WHERE conrelid IN (TABLE family) AND contype = 'c' AND NOT convalidated
		UNION ALL SELECT 'row-level security is forced on it, and the role lacks BYPASSRLS' FROM family WHERE row_security_active(oid)`, ident(t.Name))
	var obstacle string
	switch {
	case err != nil:
		return err
	case len(t.slony) > 0:
		obstacle = "Slony-I sends only values that change"
	case t.exact() || t.anywhere(func(s *shape) bool { return slices.Contains(s.Key, name) }):
		obstacle = "a subscriber would need that column to find the rows"
	case t.anyReplica(func(r *replica) bool { return r.NoUpdates }) || t.keyless():
		obstacle = "the table's updates are not published"
	case len(hindrances) > 0:
		obstacle = hindrances[0]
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

// settleResends names the tables as the transaction leaves them.
func (o *Orderer) settleResends() error {
	for _, r := range o.resends {
		switch {
		case r.table.dropped:
		case r.table.column(r.column) == nil || r.table.rekeyed:
			return fmt.Errorf("column %s of %s is renamed or dropped, or the table gets another key, before its values can be sent to the subscribers\n  give that a statement of its own, and pass --split", r.column, r.table.Name)
		default:
			o.order.Resend = append(o.order.Resend, Resend{r.table.Name, r.column})
		}
	}
	return nil
}
