package subscribers

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres/subscribers/topology"
)

// transaction collects what the statements of one of the source's transactions need, and makes its plan.
type transaction struct {
	plan   *Plan
	length int // in statements
	items  []*item
	writes []int // the places of its DML
	// repeats are for its UPDATEs and DELETEs of replicated tables, by their places.
	repeats map[int]*repeat

	refreshes map[*topology.Link]*topology.Refresh
	// These hold tables and not names, since a later statement may still rename or drop one.
	resends   []pendingResend
	publishes []pendingPublish
	detached  []detachedPartition
}

// pendingResend is a column whose values the source will send again.
type pendingResend struct {
	table  *table
	column string
}

// pendingPublish is a new table that instep will add to a publication, for a subscription.
type pendingPublish struct {
	link        *topology.Link
	publication string
	table       *table
}

// detachedPartition would begin to be published under its own name, so the transaction must drop it too.
type detachedPartition struct {
	partition   *table
	publication string
}

func newTransaction() *transaction {
	return &transaction{
		plan:      &Plan{ID: strings.ToLower(rand.Text()[:12]), Rewritten: map[int]string{}},
		repeats:   map[int]*repeat{},
		refreshes: map[*topology.Link]*topology.Refresh{},
	}
}

// refresh has a subscription refreshed after the commit.
func (tx *transaction) refresh(l *topology.Link) *topology.Refresh {
	if tx.refreshes[l] == nil {
		tx.refreshes[l] = &topology.Refresh{Subscription: l.Subscription.Name}
	}
	return tx.refreshes[l]
}

// finish completes the plan.
func (tx *transaction) finish(ctx context.Context, subscribers []*topology.Node) (*Plan, error) {
	tx.items = slices.DeleteFunc(tx.items, func(it *item) bool { return len(it.on) == 0 })
	tx.plan.Writes = len(tx.writes) > 0
	if !tx.divide() {
		if err := tx.moveIntoStream(); err != nil {
			return nil, err
		}
	}
	if err := tx.planResends(); err != nil {
		return nil, err
	}
	if err := tx.checkDetached(); err != nil {
		return nil, err
	}
	tx.planPublishes()
	for _, n := range subscribers {
		s, err := tx.planSubscriber(ctx, n)
		if err != nil {
			return nil, err
		}
		if !s.empty() {
			tx.plan.Subscribers = append(tx.plan.Subscribers, s)
		}
	}
	return tx.plan, nil
}

func (tx *transaction) planResends() error {
	for _, r := range tx.resends {
		if r.table.dropped {
			continue
		}
		if r.table.source.column(r.column) == nil || r.table.rekeyed {
			return fmt.Errorf("column %s of %s is renamed or dropped, or the table gets another key, "+
				"before its values can be sent to the subscribers\n"+
				"  move that to a later file", r.column, r.table.name)
		}
		tx.plan.Resend = append(tx.plan.Resend, Resend{r.table.name, r.column})
	}
	return nil
}

func (tx *transaction) checkDetached() error {
	for _, d := range tx.detached {
		if !d.partition.dropped {
			return fmt.Errorf("publication %s sends %s as part of its parent, and would then send it as a table, "+
				"whose rows a subscriber would copy a second time\n"+
				"  drop the partition instead, or in the same transaction", d.publication, d.partition.name)
		}
	}
	return nil
}

func (tx *transaction) planPublishes() {
	for _, p := range tx.publishes {
		refresh := tx.refresh(p.link)
		if !p.table.dropped {
			refresh.Publish = append(refresh.Publish, topology.PublishedTable{Publication: p.publication, Table: p.table.name})
		}
	}
}

// planSubscriber collects a subscriber's statements, once every item has its final timing.
func (tx *transaction) planSubscriber(ctx context.Context, n *topology.Node) (s SubscriberPlan, err error) {
	s.Server = n.Name
	s.Before, err = render(n, tx.itemsOf(n, beforeSource, 0, tx.length-1), false)
	if err != nil {
		return s, err
	}
	s.After, err = render(n, tx.itemsOf(n, afterSource, 0, tx.length-1), false)
	if err != nil {
		return s, err
	}
	from := 0
	for _, through := range tx.plan.Signals {
		group, err := render(n, tx.itemsOf(n, inStream, from, through), true)
		if err != nil {
			return s, err
		}
		s.At = append(s.At, group)
		from = through + 1
	}
	for _, it := range slices.Backward(tx.itemsOf(n, beforeSource, 0, tx.length-1)) {
		if undo := it.on[n].undo; undo != nil {
			s.Undo = append(s.Undo, *undo)
		} else if !slices.Contains(s.Stays, it.statement.Shown) && !anyNew(it.tables) {
			s.Stays = append(s.Stays, it.statement.Shown)
		}
	}
	for _, l := range n.In {
		if refresh := tx.refreshes[l]; refresh != nil {
			if err := l.CheckRefresh(ctx); err != nil {
				return s, err
			}
			s.Refreshes = append(s.Refreshes, *refresh)
		}
	}
	if slices.ContainsFunc(s.At, func(group []string) bool { return group != nil }) {
		err = tx.routeSignal(ctx, n, &s)
	}
	return s, err
}

// itemsOf returns a subscriber's items of one timing, in a range of places.
func (tx *transaction) itemsOf(n *topology.Node, when timing, from, through int) (items []*item) {
	for _, it := range tx.items {
		_, concerned := it.on[n]
		if concerned && it.timing == when && from <= it.place && it.place <= through {
			items = append(items, it)
		}
	}
	return items
}

// routeSignal has the signals come by the link that brings a subscriber the rows of the changed tables.
func (tx *transaction) routeSignal(ctx context.Context, n *topology.Node, s *SubscriberPlan) error {
	var link *topology.Link
	var publications []string
	for _, it := range tx.items {
		for _, t := range it.tables {
			r := t.replicas[n]
			if r == nil || it.timing != inStream {
				continue
			}
			if link != nil && r.link != link {
				return fmt.Errorf("%s gets this transaction's tables through several subscriptions, which have no order between them\n"+
					"  change one subscription's tables at a time", n.Name)
			}
			link = r.link
			publications = append(publications, r.delivery.Publications...)
		}
	}
	if link == nil {
		link = n.In[0]
		publications = link.Subscription.Publications
	}
	s.Signal = link.Subscription.Name
	if link.IsSlony() {
		return nil
	}
	s.Publications = publications
	if link.From.IsSubscriber() && !tx.relaysSignal(link.From) {
		return fmt.Errorf("%s must change at one position of the source's stream, and %s cannot pass that position on", n.Name, link.From.Name)
	}
	if _, err := link.PickPublication(ctx, publications); err != nil {
		return err
	}
	return link.CheckRefresh(ctx)
}

// relaysSignal reports whether a subscriber that is already planned gets the signals as rows, which it publishes in turn.
func (tx *transaction) relaysSignal(n *topology.Node) bool {
	return !n.FedBySlony() && slices.ContainsFunc(tx.plan.Subscribers, func(s SubscriberPlan) bool { return s.Server == n.Name && s.Signal != "" })
}
