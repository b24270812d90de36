package subscribers

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// slonyTable is a table's place in a set.
type slonyTable struct {
	Schema    string
	ID        int
	Key       string // the index by which rows are found
	Origin    int
	Receivers []int
}

// slonyTables returns the entries of a table and its descendants in the source's clusters.
func (c *catalog) slonyTables(ctx context.Context, name schema.Name) (all []slonyTable, err error) {
	for _, own := range c.topology.Source.SlonyClusters {
		sql := fmt.Sprintf(`%s SELECT $2::text, tab_id, tab_idxname::text, set_origin,
			  ARRAY(SELECT sub_receiver FROM %[2]s.sl_subscribe WHERE sub_set = set_id ORDER BY 1)
			FROM %[2]s.sl_table JOIN %[2]s.sl_set ON set_id = tab_set WHERE tab_reloid IN (TABLE family)`, familySQL, own.Schema)
		found, err := postgres.Rows[slonyTable](ctx, c.topology.Source.Pool, sql, ident(name), own.Schema)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// dropFromSetSQL takes the table out of its set. Slony wants its event lock before anything that makes an event.
func (t slonyTable) dropFromSetSQL() string {
	return fmt.Sprintf("LOCK TABLE %[1]s.sl_event_lock, %[1]s.sl_config_lock; SELECT %[1]s.setDropTable(%[2]d)", t.Schema, t.ID)
}

// findSlonyReplicas fills in a table's sets, and its replicas on the nodes that subscribe to them.
func (c *catalog) findSlonyReplicas(ctx context.Context, t *table) (err error) {
	t.slony, err = c.slonyTables(ctx, t.name)
	if err != nil {
		return err
	}
	source := c.topology.Source
	for _, entry := range t.slony {
		if entry.Origin != source.SlonyID(entry.Schema) {
			t.unmanaged = fmt.Sprintf("Slony-I feeds %s from node %d; apply the change there", t.name, entry.Origin)
			return nil
		}
		for _, id := range entry.Receivers {
			i := slices.IndexFunc(source.Out, func(l *topology.Link) bool {
				return l.IsSlony() && l.Subscription.Name == entry.Schema && l.To.SlonyID(entry.Schema) == id
			})
			if i < 0 {
				t.unmanaged = fmt.Sprintf("Slony-I sends %s to node %d, which %s", t.name, id, c.topology.WhyMissing(""))
				continue
			}
			r := &replica{link: source.Out[i]}
			r.shape, err = readShape(ctx, r.link.To.Pool, t.name)
			if err != nil {
				return err
			}
			t.replicas[r.link.To] = r
		}
	}
	return nil
}

// checkSlonyKey refuses to change the index by which Slony-I finds the rows of a table, which may be nil.
func checkSlonyKey(t *table, name string) error {
	if t != nil && slices.ContainsFunc(t.slony, func(entry slonyTable) bool { return entry.Key == name }) {
		return fmt.Errorf("the rows of %s are found by the index %s in its Slony-I set\n"+
			"  take the table out of the set first, and add it again with its new key", t.name, name)
	}
	return nil
}
