package subscribers

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
)

// resend has the source send a column's values again after its commit, or refuses if it cannot.
func (a *alterTable) resend(ctx context.Context, name, why string) error {
	t := a.table
	if t.isNew || !t.anyReplica(func(r *replica) bool { return !r.delivery.Listed || r.shape.column(name) != nil }) {
		return nil
	}
	obstacle, err := resendObstacle(ctx, a.stmt.topology.Source, t, name)
	if err != nil {
		return err
	}
	if obstacle != "" {
		return fmt.Errorf("the values of column %s of %s must be sent to the subscribers, because %s, and cannot be: %s\n"+
			"  add a plain column, fill it with UPDATE, and then give it its default and constraints", name, t.name, why, obstacle)
	}
	a.stmt.tx.resends = append(a.stmt.tx.resends, pendingResend{t, name})
	a.stmt.note("column %s is then written again in every row, without firing triggers, to send its values to the subscribers: %s", name, why)
	return nil
}

// resendObstacle says why an UPDATE of every row would not bring a column's values to the subscribers, or returns "".
func resendObstacle(ctx context.Context, source *topology.Node, t *table, name string) (string, error) {
	obstacles, err := postgres.Texts(ctx, source.Pool, familySQL+resendObstaclesSQL, ident(t.name))
	switch {
	case err != nil:
		return "", err
	case len(t.slony) > 0:
		return "Slony-I sends only values that change", nil
	case t.needsSameColumns() || t.anywhere(func(s *shape) bool { return slices.Contains(s.Key, name) }):
		return "a subscriber would need that column to find the rows", nil
	case t.anyReplica(func(r *replica) bool { return r.delivery.NoUpdates }) || t.source.keyless():
		return "the table's updates are not published", nil
	case len(obstacles) > 0:
		return obstacles[0], nil
	}
	return "", nil
}
