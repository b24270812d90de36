package subscribers

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// readDeliveries says how each publication of a server, but for those of instep's copies, carries a table.
func readDeliveries(ctx context.Context, q postgres.Querier, name schema.Name) ([]delivery, error) {
	return postgres.Rows[delivery](ctx, q, kinSQL+deliveriesSQL, ident(name), postgres.CopyNames)
}

// wholeTable is the delivery of a publication that has no column list and no row filter.
func wholeTable(publication string) delivery { return delivery{Publications: []string{publication}} }

// combine gives the delivery of a subscription to several publications, after the hops before it.
// Each of the ways is of one publication.
func combine(upstream delivery, ways []delivery, publications []string) delivery {
	d := delivery{Listed: true, Partial: true, NoUpdates: true, NoDeletes: true}
	for _, w := range ways {
		if slices.Contains(publications, w.Publications[0]) {
			d.Publications = append(d.Publications, w.Publications...)
			d.Listed = d.Listed && w.Listed
			d.Partial = d.Partial && w.Partial
			d.NoUpdates = d.NoUpdates && w.NoUpdates
			d.NoDeletes = d.NoDeletes && w.NoDeletes
			d.Generated = d.Generated || w.Generated
		}
	}
	d.Listed = d.Listed || upstream.Listed
	d.Partial = d.Partial || upstream.Partial
	d.NoUpdates = d.NoUpdates || upstream.NoUpdates
	d.NoDeletes = d.NoDeletes || upstream.NoDeletes
	return d
}

// schemaPublication is a publication that takes in a schema's tables by itself.
type schemaPublication struct {
	Name               string
	AllTables, ViaRoot bool
}

// schemaPublications returns a node's publications that are FOR ALL TABLES, or FOR TABLES IN a schema.
func schemaPublications(ctx context.Context, n *topology.Node, schemaName string) ([]schemaPublication, error) {
	return postgres.Rows[schemaPublication](ctx, n.Pool, `SELECT pubname::text, puballtables, pubviaroot FROM pg_publication p
		WHERE pubname !~ $2 AND (puballtables OR `+coversSchemaSQL+") ORDER BY 1", postgres.Ident(schemaName), postgres.CopyNames)
}

// checkArrival refuses to bring a table within reach of a publication whose subscribers do not have
// it: by moving it to a schema, or by making it logged there.
func (c *catalog) checkArrival(ctx context.Context, t *table, schemaName string, logged bool) error {
	publications, err := schemaPublications(ctx, c.topology.Source, schemaName)
	if err != nil {
		return err
	}
	for _, p := range publications {
		subscriptions := c.topology.Source.SubscriptionsTo(p.Name)
		listedLacks := slices.ContainsFunc(subscriptions, func(l *topology.Link) bool { return t.replicas[l.To] == nil })
		unknownLacks := t.unmanaged == "" && c.topology.UnknownReader(c.topology.Source, t.name, p.Name) != ""
		if (listedLacks || unknownLacks) && (logged || !p.AllTables) {
			return fmt.Errorf("publication %s would begin to send %s, and a subscriber would stop at it or lack its rows\n"+
				"  create a new table where it is to be, and insert the rows", p.Name, t.name)
		}
	}
	return nil
}

// findReplicas follows a table from the source through the subscriptions. Published says how a server
// publishes it, and received fills in a subscriber's side and says whether that takes it.
func (c *catalog) findReplicas(t *table, published func(*topology.Node) ([]delivery, error), received func(*replica) (bool, error)) error {
	for _, n := range c.topology.Nodes() {
		var upstream delivery
		if n.IsSubscriber() {
			if t.replicas[n] == nil {
				continue
			}
			upstream = t.replicas[n].delivery
		}
		ways, err := published(n)
		if err != nil {
			return err
		}
		if t.unmanaged == "" {
			var publications []string
			for _, w := range ways {
				publications = append(publications, w.Publications...)
			}
			t.unmanaged = c.topology.UnknownReader(n, t.name, publications...)
		}
		for _, l := range n.Out {
			r := &replica{link: l, delivery: combine(upstream, ways, l.Subscription.Publications)}
			if r.delivery.Publications == nil {
				continue
			}
			has, err := received(r)
			switch {
			case err != nil:
				return err
			case !has:
				continue
			case !l.To.IsSubscriber():
				return fmt.Errorf("%s is replicated back to the source by %s, "+
					"and instep orders changes only from one source outward", t.name, l)
			case t.replicas[l.To] != nil:
				return fmt.Errorf("%s reaches %s in two ways, which have no order between them", t.name, l.To.Name)
			}
			t.replicas[l.To] = r
		}
	}
	return nil
}
