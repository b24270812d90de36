package subscribers

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
)

// Fleet is a source and the servers that it feeds, directly or through each other.
type Fleet struct {
	Source *Node
	// Subscribers are in an order in which each follows those that feed it.
	Subscribers []*Node
	// Unreachable says why each of the other listed subscribers is missing.
	Unreachable []error
}

// Node is one database.
type Node struct {
	Name    string
	Address postgres.Address
	Pool    *pgxpool.Pool
	In, Out []*Link

	source bool
	// strangers are its slots that feed no listed subscriber.
	strangers []slot
	slony     []slonyNode
}

type slot struct {
	Name string
	// Command is the one that started its stream, if the role may see that.
	Command string
}

// Link is a subscription, or all that a Slony-I node gets from the source.
type Link struct {
	From, To *Node
	subscription
	slony *slonyNode // From's, if it is Slony-I's
}

type subscription struct {
	Name         string
	Slot         string
	Publications []string
	Enabled      bool
	Binary       bool
}

func (l *Link) String() string {
	if l.slony != nil {
		return fmt.Sprintf("Slony-I node %s", l.To.Name)
	}
	return fmt.Sprintf("subscription %s on %s", l.Name, l.To.Name)
}

// Discover connects to the subscribers, and finds who feeds each. Ignored slots count for nothing.
func Discover(ctx context.Context, source *Node, listed []postgres.Address, ignored []string, trace func(string)) (_ *Fleet, err error) {
	f := &Fleet{Source: source}
	source.source = true
	defer func() {
		if err != nil {
			f.Close()
		}
	}()
	for _, address := range listed {
		if f.Node(address.Name()) != nil {
			return nil, fmt.Errorf("%s is in the pipeline twice", address.Name())
		}
		if pool, err := address.Pool(ctx, 4, trace); err != nil {
			f.Unreachable = append(f.Unreachable, err)
		} else {
			f.Subscribers = append(f.Subscribers, &Node{Name: address.Name(), Address: address, Pool: pool})
		}
	}
	for _, n := range f.nodes() {
		n.strangers, err = postgres.Rows[slot](ctx, n.Pool, `SELECT slot_name::text, coalesce(a.query, '')
			FROM pg_replication_slots s LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid AND a.query LIKE 'START_REPLICATION%publication_names%)'
			WHERE plugin = 'pgoutput' AND database = current_database() AND slot_name !~ $1 AND slot_name !~ '^pg_\d+_sync_\d+_'`, postgres.CopyNames)
		if err == nil {
			n.slony, err = readSlony(ctx, n.Pool)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the replication of %s: %w", n.Name, err)
		}
	}
	if err := f.link(ctx); err != nil {
		return nil, err
	}
	for _, n := range f.nodes() {
		n.strangers = slices.DeleteFunc(n.strangers, func(s slot) bool { return slices.Contains(ignored, s.Name) })
	}
	f.linkSlony()
	return f, f.sort()
}

func (f *Fleet) nodes() []*Node { return append([]*Node{f.Source}, f.Subscribers...) }

// Node returns the node of a name, or nil.
func (f *Fleet) Node(name string) *Node {
	if i := slices.IndexFunc(f.nodes(), func(n *Node) bool { return n.Name == name }); i >= 0 {
		return f.nodes()[i]
	}
	return nil
}

// Alone reports whether nothing but instep's own copies follows the source.
func (f *Fleet) Alone() bool {
	return len(f.Subscribers)+len(f.Unreachable)+len(f.Source.strangers)+len(f.Source.slony) == 0
}

// Close disconnects from the subscribers.
func (f *Fleet) Close() {
	for _, n := range f.Subscribers {
		n.Pool.Close()
	}
}

func join(l *Link) { l.From.Out, l.To.In = append(l.From.Out, l), append(l.To.In, l) }

// link pairs subscriptions with slots, by name: only a superuser may read a subscription's address,
// and that need not be the one that instep knows. A slot feeds one subscription, so a name that
// several servers use is settled by elimination.
func (f *Fleet) link(ctx context.Context) error {
	var open []*Link
	for _, n := range f.nodes() {
		found, err := postgres.Rows[subscription](ctx, n.Pool, `SELECT subname::text, coalesce(subslotname::text, ''), subpublications, subenabled, subbinary
			FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY 1`)
		if err != nil {
			return fmt.Errorf("cannot read the subscriptions of %s: %w", n.Name, err)
		}
		for _, s := range found {
			open = append(open, &Link{To: n, subscription: s})
		}
	}
	// The source's own subscriptions come last, since they are most likely to servers that are not listed.
	slices.Reverse(open)
	for before := len(open) + 1; len(open) < before; {
		before = len(open)
		open = slices.DeleteFunc(open, func(l *Link) bool {
			its := func(s slot) bool { return s.Name == l.Slot }
			feeders := slices.DeleteFunc(f.nodes(), func(n *Node) bool { return n == l.To || !slices.ContainsFunc(n.strangers, its) })
			if len(feeders) == 1 {
				l.From = feeders[0]
				l.From.strangers = slices.DeleteFunc(l.From.strangers, its)
				join(l)
			}
			return len(feeders) <= 1
		})
	}
	if len(open) > 0 {
		return fmt.Errorf("several of the pipeline's servers have a slot named %s, so instep cannot tell which feeds %s\n  give each subscription a slot name of its own", open[0].Slot, open[0])
	}
	return nil
}

func (f *Fleet) sort() error {
	sorted, left := []*Node{f.Source}, slices.Clone(f.Subscribers)
	for len(left) > 0 {
		i := slices.IndexFunc(left, func(n *Node) bool {
			return len(n.In) > 0 && !slices.ContainsFunc(n.In, func(l *Link) bool { return !slices.Contains(sorted, l.From) })
		})
		if unfed := slices.IndexFunc(left, func(n *Node) bool { return len(n.In) == 0 }); unfed >= 0 {
			if len(f.Unreachable) == 0 {
				return fmt.Errorf("%s is listed in subscribers, and no server of the pipeline feeds it\n  list the server that it subscribes to, or take it out", left[unfed].Name)
			}
			i = unfed // it gets no share, like the server that feeds it
		} else if i < 0 {
			return fmt.Errorf("the subscriptions around %s form a ring, and instep orders changes only from one source outward", left[0].Name)
		}
		sorted, left = append(sorted, left[i]), slices.Delete(left, i, i+1)
	}
	f.Subscribers = sorted[1:]
	return nil
}

// link returns the node's link of a name.
func (n *Node) link(name string) (*Link, error) {
	if i := slices.IndexFunc(n.In, func(l *Link) bool { return l.Name == name }); i >= 0 {
		return n.In[i], nil
	}
	return nil, fmt.Errorf("%s no longer has the subscription %s to a server of the pipeline", n.Name, name)
}

// fed reports whether the node is a subscriber. The source is none, even if it subscribes to one.
func (n *Node) fed() bool { return !n.source }
