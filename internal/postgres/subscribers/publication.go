package subscribers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/postgres"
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
	d := delivery{Listed: true, Partial: true, NoUpdates: true}
	for _, w := range ways {
		if slices.Contains(publications, w.Publications[0]) {
			d.Publications = append(d.Publications, w.Publications...)
			d.Listed = d.Listed && w.Listed
			d.Partial = d.Partial && w.Partial
			d.NoUpdates = d.NoUpdates && w.NoUpdates
			d.Generated = d.Generated || w.Generated
		}
	}
	d.Listed = d.Listed || upstream.Listed
	d.Partial = d.Partial || upstream.Partial
	d.NoUpdates = d.NoUpdates || upstream.NoUpdates
	return d
}

// schemaPublication is a publication that takes in a schema's tables by itself.
type schemaPublication struct {
	Name               string
	AllTables, ViaRoot bool
}

// schemaPublications returns the node's publications that are FOR ALL TABLES, or FOR TABLES IN a schema.
func (n *Node) schemaPublications(ctx context.Context, schemaName string) ([]schemaPublication, error) {
	return postgres.Rows[schemaPublication](ctx, n.Pool, `SELECT pubname::text, puballtables, pubviaroot FROM pg_publication p
		WHERE pubname !~ $2 AND (puballtables OR `+coversSchemaSQL+") ORDER BY 1", postgres.Ident(schemaName), postgres.CopyNames)
}

// subscriptionsTo returns the links that read one of the node's publications.
func (n *Node) subscriptionsTo(publication string) []*Link {
	return slices.DeleteFunc(slices.Clone(n.Out), func(l *Link) bool { return !slices.Contains(l.sub.Publications, publication) })
}

// checkArrival refuses to bring a table within reach of a publication whose subscribers do not have
// it: by moving it to a schema, or by making it logged there.
func (top *Topology) checkArrival(ctx context.Context, t *table, schemaName string, logged bool) error {
	publications, err := top.Source.schemaPublications(ctx, schemaName)
	if err != nil {
		return err
	}
	for _, p := range publications {
		listedLacks := slices.ContainsFunc(top.Source.subscriptionsTo(p.Name), func(l *Link) bool { return t.replicas[l.To] == nil })
		unknownLacks := t.unmanaged == "" && top.unknownReader(top.Source, t.name, []delivery{wholeTable(p.Name)}) != ""
		if (listedLacks || unknownLacks) && (logged || !p.AllTables) {
			return fmt.Errorf("publication %s would begin to send %s, and a subscriber would stop at it or lack its rows\n"+
				"  create a new table where it is to be, and insert the rows", p.Name, t.name)
		}
	}
	return nil
}

// unknownReader describes an unknown slot of the node's that may read a table, or returns "".
func (top *Topology) unknownReader(n *Node, table schema.Name, ways []delivery) string {
	for _, s := range n.unknownSlots {
		for _, w := range ways {
			if publication := w.Publications[0]; s.mayRead(publication) {
				why := top.whyMissing(", or pass --ignore-slot " + s.Name + " if what reads it needs no schema change")
				return fmt.Sprintf("publication %s on %s has %s, and the slot %s may feed a subscriber from it that %s",
					publication, n.Name, table, s.Name, why)
			}
		}
	}
	return ""
}

// whyMissing ends a sentence about a replica that instep has no connection to.
func (top *Topology) whyMissing(otherWay string) string {
	if unreachable := errors.Join(top.Unreachable...); unreachable != nil {
		return "is not listed, or cannot be reached: " + unreachable.Error()
	}
	return "is not listed; list it under subscribers in a pipeline file and apply to that" + otherWay
}

// findReplicas follows a table from the source through the subscriptions. Published says how a server
// publishes it, and received fills in a subscriber's side and says whether that takes it.
func (top *Topology) findReplicas(t *table, published func(*Node) ([]delivery, error), received func(*replica) (bool, error)) error {
	for _, n := range top.nodes() {
		var upstream delivery
		if n.isSubscriber() {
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
			t.unmanaged = top.unknownReader(n, t.name, ways)
		}
		for _, l := range n.Out {
			r := &replica{link: l, delivery: combine(upstream, ways, l.sub.Publications)}
			if r.delivery.Publications == nil {
				continue
			}
			has, err := received(r)
			switch {
			case err != nil:
				return err
			case !has:
				continue
			case !l.To.isSubscriber():
				return fmt.Errorf("%s is replicated back to the source by %s, and instep orders changes only from one source outward", t.name, l)
			case t.replicas[l.To] != nil:
				return fmt.Errorf("%s reaches %s in two ways, which have no order between them", t.name, l.To.Name)
			}
			t.replicas[l.To] = r
		}
	}
	return nil
}
