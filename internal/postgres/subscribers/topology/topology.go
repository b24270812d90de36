package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// Topology is a source and the servers that it feeds, directly or through each other.
type Topology struct {
	Source *Node
	// Subscribers are in an order in which each follows those that feed it.
	Subscribers []*Node
	// Unreachable says why each of the other listed subscribers is missing.
	Unreachable []error
}

// Node is one database. In are the links that feed it, and Out those that it feeds.
type Node struct {
	Name    string
	Address postgres.Address
	Pool    *pgxpool.Pool
	In, Out []*Link
	// UnknownSlots are its slots that feed no listed subscriber.
	UnknownSlots  []Slot
	SlonyClusters []SlonyNode

	source bool
}

// Slot is a logical replication slot of the plugin pgoutput.
type Slot struct {
	Name string
	// Command is the one that started its stream, if the role may see that.
	Command string
}

// Link is a subscription, or all that a Slony-I node gets from the source.
type Link struct {
	From, To *Node
	// Subscription has only a name, the cluster's schema, if the link is Slony-I's.
	Subscription Subscription

	slony *SlonyNode // From's, if the link is Slony-I's
}

// IsSlony reports whether the link is Slony-I's and not a subscription.
func (l *Link) IsSlony() bool { return l.slony != nil }

// Subscription is a row of pg_subscription.
type Subscription struct {
	Name         string
	Slot         string
	Publications []string
	Enabled      bool
	Binary       bool
}

func (l *Link) String() string {
	if l.IsSlony() {
		return fmt.Sprintf("Slony-I node %s", l.To.Name)
	}
	return fmt.Sprintf("subscription %s on %s", l.Subscription.Name, l.To.Name)
}

// Discover connects to the listed subscribers, and finds who feeds each. Ignored slots count for nothing.
// The caller closes the topology, which leaves the source's pool open.
func Discover(ctx context.Context, source *Node, listed []postgres.Address, ignored []string, trace func(string)) (_ *Topology, err error) {
	top := &Topology{Source: source}
	source.source = true
	defer func() {
		if err != nil {
			top.Close()
		}
	}()
	for _, address := range listed {
		if top.Node(address.Name()) != nil {
			return nil, fmt.Errorf("%s is in the pipeline twice", address.Name())
		}
		pool, err := address.Pool(ctx, 4, trace)
		if err != nil {
			top.Unreachable = append(top.Unreachable, err)
			continue
		}
		top.Subscribers = append(top.Subscribers, &Node{Name: address.Name(), Address: address, Pool: pool})
	}
	for _, n := range top.Nodes() {
		if err := n.readReplication(ctx); err != nil {
			return nil, fmt.Errorf("cannot read the replication of %s: %w", n.Name, err)
		}
	}
	if err := top.linkSubscriptions(ctx); err != nil {
		return nil, err
	}
	for _, n := range top.Nodes() {
		n.UnknownSlots = slices.DeleteFunc(n.UnknownSlots, func(s Slot) bool { return slices.Contains(ignored, s.Name) })
	}
	top.linkSlony()
	return top, top.sort()
}

// readReplication reads the node's slots, which all start as unknown, and its Slony-I clusters.
func (n *Node) readReplication(ctx context.Context) (err error) {
	n.UnknownSlots, err = postgres.Rows[Slot](ctx, n.Pool, `SELECT slot_name::text, coalesce(a.query, '') FROM pg_replication_slots s
		LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid AND a.query LIKE 'START_REPLICATION%publication_names%)'
		WHERE plugin = 'pgoutput' AND database = current_database() AND slot_name !~ $1 AND slot_name !~ '^pg_\d+_sync_\d+_'`,
		postgres.CopyNames)
	if err != nil {
		return err
	}
	n.SlonyClusters, err = readSlony(ctx, n.Pool)
	return err
}

// Nodes returns the source and then the subscribers, in a new slice.
func (top *Topology) Nodes() []*Node { return append([]*Node{top.Source}, top.Subscribers...) }

// Node returns the node of a name, or nil.
func (top *Topology) Node(name string) *Node {
	if i := slices.IndexFunc(top.Nodes(), func(n *Node) bool { return n.Name == name }); i >= 0 {
		return top.Nodes()[i]
	}
	return nil
}

// Alone reports whether nothing but instep's own copies follows the source.
func (top *Topology) Alone() bool {
	return len(top.Subscribers)+len(top.Unreachable)+len(top.Source.UnknownSlots)+len(top.Source.SlonyClusters) == 0
}

// Close disconnects from the subscribers.
func (top *Topology) Close() {
	for _, n := range top.Subscribers {
		n.Pool.Close()
	}
}

func join(l *Link) {
	l.From.Out = append(l.From.Out, l)
	l.To.In = append(l.To.In, l)
}

// linkSubscriptions pairs subscriptions with slots, by name: only a superuser may read a subscription's address,
// and that need not be the one that instep knows. A slot feeds one subscription, so a name that
// several servers use is decided by elimination.
func (top *Topology) linkSubscriptions(ctx context.Context) error {
	var open []*Link
	for _, n := range top.Nodes() {
		found, err := postgres.Rows[Subscription](ctx, n.Pool, `
			SELECT subname::text, coalesce(subslotname::text, ''), subpublications, subenabled, subbinary
			FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY 1`)
		if err != nil {
			return fmt.Errorf("cannot read the subscriptions of %s: %w", n.Name, err)
		}
		for _, s := range found {
			open = append(open, &Link{To: n, Subscription: s})
		}
	}
	// The source's own subscriptions come last, since they are most likely to servers that are not listed.
	slices.Reverse(open)
	for len(open) > 0 {
		var ambiguous []*Link
		for _, l := range open {
			isItsSlot := func(s Slot) bool { return s.Name == l.Subscription.Slot }
			feeders := slices.DeleteFunc(top.Nodes(), func(n *Node) bool {
				return n == l.To || !slices.ContainsFunc(n.UnknownSlots, isItsSlot)
			})
			switch {
			case len(feeders) == 1:
				l.From = feeders[0]
				l.From.UnknownSlots = slices.DeleteFunc(l.From.UnknownSlots, isItsSlot)
				join(l)
			case len(feeders) > 1:
				ambiguous = append(ambiguous, l)
			}
		}
		if len(ambiguous) == len(open) {
			return fmt.Errorf("several of the pipeline's servers have a slot named %s, so instep cannot tell which feeds %s\n"+
				"  give each subscription a slot name of its own", open[0].Subscription.Slot, open[0])
		}
		open = ambiguous
	}
	return nil
}

// sort puts each subscriber after those that feed it.
func (top *Topology) sort() error {
	sorted := []*Node{top.Source}
	left := slices.Clone(top.Subscribers)
	unfed := func(n *Node) bool { return len(n.In) == 0 }
	ready := func(n *Node) bool {
		return !slices.ContainsFunc(n.In, func(l *Link) bool { return !slices.Contains(sorted, l.From) })
	}
	for len(left) > 0 {
		// A node may be fed by one that cannot be reached. Neither then has a part in any plan.
		next := slices.IndexFunc(left, unfed)
		if next >= 0 && len(top.Unreachable) == 0 {
			return fmt.Errorf("%s is listed in subscribers, and no server of the pipeline feeds it\n"+
				"  list the server that it subscribes to, or take it out", left[next].Name)
		}
		if next < 0 {
			next = slices.IndexFunc(left, ready)
		}
		if next < 0 {
			return fmt.Errorf("the subscriptions around %s form a ring, and instep orders changes only from one source outward", left[0].Name)
		}
		sorted = append(sorted, left[next])
		left = slices.Delete(left, next, next+1)
	}
	top.Subscribers = sorted[1:]
	return nil
}

// Link returns the node's link of a name.
func (n *Node) Link(name string) (*Link, error) {
	if i := slices.IndexFunc(n.In, func(l *Link) bool { return l.Subscription.Name == name }); i >= 0 {
		return n.In[i], nil
	}
	return nil, fmt.Errorf("%s no longer has the subscription %s to a server of the pipeline", n.Name, name)
}

// IsSubscriber reports whether the node is a subscriber. The source is none, even if it subscribes to one.
func (n *Node) IsSubscriber() bool { return !n.source }

// SubscriptionsTo returns the links that read one of the node's publications.
func (n *Node) SubscriptionsTo(publication string) []*Link {
	return slices.DeleteFunc(slices.Clone(n.Out), func(l *Link) bool { return !slices.Contains(l.Subscription.Publications, publication) })
}

// UnknownReader describes an unknown slot of a node's that may read a table through one of some publications, or returns "".
func (top *Topology) UnknownReader(n *Node, table schema.Name, publications ...string) string {
	for _, s := range n.UnknownSlots {
		if i := slices.IndexFunc(publications, s.MayRead); i >= 0 {
			why := top.WhyMissing(", or pass --ignore-slot " + s.Name + " if what reads it needs no schema change")
			return fmt.Sprintf("publication %s on %s has %s, and the slot %s may feed a subscriber from it that %s",
				publications[i], n.Name, table, s.Name, why)
		}
	}
	return ""
}

// WhyMissing ends a sentence about a replica that instep has no connection to.
func (top *Topology) WhyMissing(otherWay string) string {
	if unreachable := errors.Join(top.Unreachable...); unreachable != nil {
		return "is not listed, or cannot be reached: " + unreachable.Error()
	}
	return "is not listed; list it under subscribers in a pipeline file and apply to that" + otherWay
}

// DropSchemas drops schemas, whose names are quoted, with all that is in them.
func (n *Node) DropSchemas(ctx context.Context, schemas ...string) error {
	return postgres.ExecAll(ctx, n.Pool, "DROP SCHEMA IF EXISTS "+strings.Join(schemas, ", ")+" CASCADE")
}
