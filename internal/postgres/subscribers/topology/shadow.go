package topology

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/schema"
)

//go:embed sql/rebuild_obstacles.sql
var rebuildObstaclesSQL string

// RebuildObstacle says why replication keeps some of the node's tables, given by their oids, from being
// replaced by a shadow, or returns "".
func (n *Node) RebuildObstacle(ctx context.Context, tables []uint32) (string, error) {
	var subscriptions []string
	for _, l := range n.In {
		subscriptions = append(subscriptions, l.Subscription.Name)
		if l.IsSlony() {
			continue
		}
		if err := l.checkCanSubscribeShadows(ctx, tables); err != nil {
			return "", err
		}
	}
	if err := n.checkRestart(ctx, tables); err != nil {
		return "", err
	}
	var unknownSlots []string
	for _, s := range n.UnknownSlots {
		unknownSlots = append(unknownSlots, s.Name)
	}
	obstacles, err := postgres.Texts(ctx, n.Pool, rebuildObstaclesSQL, tables, subscriptions, unknownSlots)
	if err != nil || len(obstacles) == 0 {
		return "", err
	}
	return obstacles[0], nil
}

// checkCanSubscribeShadows refuses a subscription that writes to some tables, and cannot be told of their shadows.
func (l *Link) checkCanSubscribeShadows(ctx context.Context, tables []uint32) error {
	const writesSQL = "EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = (" + subscriptionSQL + ") AND srrelid = ANY ($2))"
	writes, err := postgres.Holds(ctx, l.To.Pool, writesSQL, l.Subscription.Name, tables)
	if err != nil || !writes {
		return err
	}
	if _, err := l.PickPublication(ctx, l.Subscription.Publications); err != nil {
		return err
	}
	return l.CheckRefresh(ctx)
}

// allTablesLinks returns the node's links that carry every table, shadows too.
func (n *Node) allTablesLinks(ctx context.Context) (links []*Link, err error) {
	for _, l := range n.Out {
		all, err := postgres.Holds(ctx, n.Pool,
			"SELECT bool_or(puballtables) FROM pg_publication WHERE pubname = ANY ($1)", l.Subscription.Publications)
		if err != nil {
			return nil, err
		}
		if all {
			links = append(links, l)
		}
	}
	return links, nil
}

// CreateSubscriberStubs gives the subscribers of a publication FOR ALL TABLES a stub of each table in the node's
// work schemas. They stop at a row of a table that they lack, and discard one of a table that they
// have not subscribed to. A stub is unlogged, so that it is not published in turn.
func (n *Node) CreateSubscriberStubs(ctx context.Context, schemas []string) error {
	links, err := n.allTablesLinks(ctx)
	if err != nil || len(links) == 0 {
		return err
	}
	stubs, err := postgres.Texts(ctx, n.Pool, `SELECT format('CREATE SCHEMA IF NOT EXISTS %s; CREATE UNLOGGED TABLE IF NOT EXISTS %s (%s)',
		  c.relnamespace::regnamespace, c.oid::regclass, string_agg(quote_ident(attname) || ' text', ', '))
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		WHERE c.relkind IN ('r', 'p') AND c.relnamespace::regnamespace::text = ANY ($1) GROUP BY c.oid`, schemas)
	if err != nil {
		return err
	}
	for _, l := range links {
		if err := postgres.ExecAll(ctx, l.To.Pool, strings.Join(stubs, "; ")); err != nil {
			return err
		}
	}
	return nil
}

// DropSubscriberStubs removes those stubs. The node must have stopped writing to its shadows.
func (n *Node) DropSubscriberStubs(ctx context.Context, schemas []string, policy WaitPolicy) error {
	links, err := n.allTablesLinks(ctx)
	if err != nil {
		return err
	}
	for _, l := range links {
		if err := l.CatchUp(ctx, policy); err != nil {
			return err
		}
	}
	for _, l := range links {
		if err := l.To.DropSchemas(ctx, schemas...); err != nil {
			return err
		}
	}
	return nil
}

// ShadowPair is a table and its shadow.
type ShadowPair struct{ Table, Shadow schema.Name }

// SubscribeShadows makes the subscriptions that write to some tables know their shadows too. A subscription
// knows a table by its oid, and silently drops the changes of any other. It can only be told of one
// that its publisher has, so that is given empty stubs for a moment.
func (n *Node) SubscribeShadows(ctx context.Context, pairs []ShadowPair) error {
	for _, l := range n.In {
		subscribed, err := l.subscribed(ctx)
		if err != nil {
			return err
		}
		var stubs []schema.Name
		var create []string
		for _, pair := range pairs {
			if slices.Contains(subscribed, pair.Table) {
				stubs = append(stubs, pair.Shadow)
				create = append(create,
					"CREATE SCHEMA IF NOT EXISTS "+postgres.Ident(pair.Shadow.Schema),
					"CREATE TABLE IF NOT EXISTS "+ident(pair.Shadow)+" ()")
			}
		}
		if stubs == nil {
			continue
		}
		if err := postgres.ExecAll(ctx, l.From.Pool, strings.Join(create, "; ")); err != nil {
			return err
		}
		if err := l.SubscribeWithoutCopy(ctx, l.Subscription.Publications, stubs...); err != nil {
			return err
		}
		if err := n.DropPublisherStubs(ctx, pairs); err != nil {
			return err
		}
	}
	return nil
}

// DropPublisherStubs removes any stubs that SubscribeShadows has left. It tries every publisher, and returns the first error.
func (n *Node) DropPublisherStubs(ctx context.Context, pairs []ShadowPair) (err error) {
	var schemas []string
	for _, pair := range pairs {
		schemas = append(schemas, postgres.Ident(pair.Shadow.Schema))
	}
	for _, l := range n.In {
		if !l.IsSlony() {
			dropErr := l.From.DropSchemas(ctx, schemas...)
			err = cmp.Or(err, dropErr)
		}
	}
	return err
}

// CheckShadowSubscribedSQL returns a statement that fails unless every subscription to a table has its shadow.
func CheckShadowSubscribedSQL(pair ShadowPair) string {
	return "DO " + postgres.EscapedLiteral(fmt.Sprintf(`BEGIN
		IF EXISTS (SELECT srsubid, 'r'::"char" FROM pg_catalog.pg_subscription_rel WHERE srrelid = %s::regclass
		    EXCEPT SELECT srsubid, srsubstate FROM pg_catalog.pg_subscription_rel WHERE srrelid = %s::regclass) THEN
		  RAISE 'a subscription was refreshed during the rebuild, and no longer knows the shadow of %%', %[1]s;
		END IF; END`, postgres.EscapedLiteral(ident(pair.Table)), postgres.EscapedLiteral(ident(pair.Shadow))))
}
