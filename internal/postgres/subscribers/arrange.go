package subscribers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
)

// arrange settles the class of every item of the transaction.
func (o *Orderer) arrange() error {
	if o.divide() {
		return nil
	}
	o.items = slices.DeleteFunc(o.items, func(it *item) bool { return it.preliminary })
	for i, it := range o.items {
		if it.deferred {
			if slices.ContainsFunc(o.items[i:], func(later *item) bool { return !later.deferred && later.place > it.place }) ||
				slices.ContainsFunc(o.items, func(other *item) bool { return !other.deferred && other.place == it.place && other.class == after }) {
				return errors.New("a column with a value of its own in each row gets those values on a subscriber only after the commit, and the rest of this transaction cannot wait\n" +
					"  add it in a statement of its own, and pass --split")
			}
		}
	}
	for i, it := range o.items {
		if it.statement.Node.GetCreateTableAsStmt() != nil {
			return errors.New("the rows of CREATE TABLE AS would reach a subscriber before its table, since this transaction must be made at one position of the stream\n" +
				"  create the table and then insert the rows, or pass --split")
		}
		if it.parent != nil && len(o.writes) > 0 { // in the stream its parent is still empty
			if slices.ContainsFunc(o.items[i:], func(later *item) bool {
				return later.statement.Renames() && (slices.Contains(later.tables, it.parent) || slices.Contains(later.tables, it.tables[0]))
			}) {
				return fmt.Errorf("a subscriber can get the foreign key to %s only after the commit, once it has copied that table, and a later statement renames something in those tables\n"+
					"  add the foreign key last, or pass --split", it.parent.Name)
			}
			continue
		}
		if it.deferred {
			continue
		}
		it.class = at
		// A signal ends each run of statements between which no row is written.
		if n := len(o.order.Signals); n > 0 && !slices.ContainsFunc(o.writes, func(place int) bool { return place > o.order.Signals[n-1] && place < it.place }) {
			o.order.Signals[n-1] = it.place
		} else {
			o.order.Signals = append(o.order.Signals, it.place)
		}
	}
	return nil
}

// divide puts every item before or after the source, if that keeps the transaction's meaning.
func (o *Orderer) divide() bool {
	is := func(c class) func(*item) bool { return func(it *item) bool { return it.class == c } }
	if slices.ContainsFunc(o.items, is(at)) {
		return false
	}
	lastBefore := -1
	for _, it := range o.items {
		if it.class == before && !it.preliminary {
			lastBefore = it.place
		}
	}
	early := func(it *item) bool { return it.class == before || it.class == whenever && it.place < lastBefore }
	for i, it := range o.items {
		if !early(it) {
			continue
		}
		if it.statement.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_VIEW { // it must come back in the same commit
			if slices.ContainsFunc(o.items, is(after)) {
				return false
			}
			lastBefore = o.place + 1
		}
		if !it.preliminary && slices.ContainsFunc(o.items[:i], func(passed *item) bool { return passed.class == after && !it.mayPass(passed) }) {
			return false
		}
	}
	for _, it := range o.items {
		if early(it) {
			it.class = before
		} else {
			it.class = after
		}
	}
	return true
}

// mayPass reports whether the item can be moved ahead of an earlier one.
func (it *item) mayPass(earlier *item) bool {
	modelled := func(t *table) bool { return slices.Contains(earlier.tables, t) || slices.Contains(earlier.models, t) }
	if it.class == whenever || slices.ContainsFunc(it.models, modelled) || it.adds && earlier.adds && it.tables[0] == earlier.tables[0] {
		return false
	} else if earlier.tolerable && it.subject != earlier.subject { // a default that was held back
		return true
	}
	for _, t := range it.tables {
		for _, other := range earlier.tables {
			if t != other && t.Name == other.Name || t == other && (it.subject == "" || it.subject == earlier.subject || earlier.subject == "" && it.place != earlier.place) {
				return false
			}
		}
	}
	return true
}

// share collects a subscriber's pieces.
func (o *Orderer) share(ctx context.Context, n *Node) (s Share, err error) {
	s.Server = n.Name
	pick := func(c class, from, through int) (statements []string) {
		if err == nil {
			statements, err = write(n, slices.DeleteFunc(slices.Clone(o.items), func(it *item) bool {
				_, concerned := it.on[n]
				return !concerned || it.class != c || it.place < from || it.place > through
			}), c == at)
		}
		return statements
	}
	s.Before, s.After = pick(before, 0, o.place), pick(after, 0, o.place)
	from := 0
	for _, through := range o.order.Signals {
		s.At, from = append(s.At, pick(at, from, through)), through+1
	}
	for _, it := range slices.Backward(o.items) {
		if p, concerned := it.on[n]; concerned && it.class == before && p.undo != nil {
			s.Undo = append(s.Undo, *p.undo)
		} else if concerned && it.class == before && !slices.Contains(s.Stays, it.statement.Shown) && !slices.ContainsFunc(it.tables, func(t *table) bool { return t.fresh }) {
			s.Stays = append(s.Stays, it.statement.Shown)
		}
	}
	for _, l := range n.In {
		if a := o.adopt[l]; a != nil && err == nil {
			s.Adopt, err = append(s.Adopt, *a), l.checkRefresh(ctx)
		}
	}
	if err == nil && slices.ContainsFunc(s.At, func(group []string) bool { return group != nil }) {
		err = o.route(ctx, n, &s)
	}
	return s, err
}

// route finds the link by which a subscriber gets the rows that its share bears on.
func (o *Orderer) route(ctx context.Context, n *Node, s *Share) error {
	link, outlets := n.In[0], []string(nil)
	for _, it := range o.items {
		for _, t := range it.tables {
			if r := t.replicas[n]; r != nil && it.class == at {
				if outlets != nil && r.link != link {
					return fmt.Errorf("%s gets this transaction's tables through several subscriptions, which have no order between them\n  change one subscription's tables at a time", n.Name)
				}
				link, outlets = r.link, append(append([]string{}, outlets...), r.Publications...)
			}
		}
	}
	s.Signal = link.Name
	if link.slony != nil {
		return nil
	}
	s.Outlets = outlets
	if outlets == nil {
		s.Outlets = link.Publications
	}
	if link.From.fed() && !slices.ContainsFunc(o.order.Shares, func(up Share) bool { return up.Server == link.From.Name && up.Signal != "" && !link.From.Slony() }) {
		return fmt.Errorf("%s must change at one position of the source's stream, and %s cannot pass that position on", n.Name, link.From.Name)
	}
	if _, err := link.outlet(ctx, s.Outlets); err != nil {
		return err
	}
	return link.checkRefresh(ctx)
}

// write turns a subscriber's pieces into statements, under the source's settings. The clauses of one
// statement stay together, so that the table is rewritten once.
func write(n *Node, items []*item, local bool) (statements []string, err error) {
	settings := make([]string, len(pinned))
	for len(items) > 0 {
		it := items[0]
		for i, value := range it.settings {
			if value != settings[i] || statements == nil {
				statements = append(statements, fmt.Sprintf("SELECT pg_catalog.set_config('%s', %s, %t)", pinned[i], postgres.EscapedLiteral(value), local))
			}
		}
		settings = it.settings
		var clauses []*pg.AlterTableCmd
		for ; len(items) > 0 && items[0].place == it.place && items[0].on[n].clause != nil; items = items[1:] {
			clauses = append(clauses, items[0].on[n].clause)
		}
		sql := it.on[n].sql
		if clauses == nil {
			items = items[1:]
		} else if sql, err = it.statement.Alter(clauses...); err != nil {
			return nil, err
		}
		statements = append(statements, sql)
	}
	return statements, nil
}
