package subscribers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// RebuildObstacle says why replication keeps some of the node's tables from being replaced by a
// shadow, or returns "".
func (n *Node) RebuildObstacle(ctx context.Context, tables []uint32) (string, error) {
	var known []string
	for _, l := range n.In {
		known = append(known, l.Name)
		if l.slony != nil {
			continue
		}
		writes, err := postgres.Holds(ctx, n.Pool, "EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = ("+subscriptionSQL+") AND srrelid = ANY ($2))", l.Name, tables)
		if err == nil && writes {
			_, err = l.outlet(ctx, l.Publications)
			if err == nil {
				err = l.checkRefresh(ctx)
			}
		}
		if err != nil {
			return "", err
		}
	}
	if err := n.checkRestart(ctx, tables); err != nil {
		return "", err
	}
	var strangers []string
	for _, s := range n.strangers {
		strangers = append(strangers, s.Name)
	}
	obstacles, err := postgres.Texts(ctx, n.Pool, `
		SELECT format('subscription %I writes to it; apply the change to its source, with a pipeline that lists this server in subscribers', subname)
		  FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid WHERE srrelid = ANY ($1) AND subname <> ALL (coalesce($2::text[], '{}'))
		UNION ALL SELECT 'Slony-I replicates it, and knows a table by an oid and column numbers that a shadow would not have'
		  FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid WHERE g.tgrelid = ANY ($1) AND f.proname IN ('logtrigger', 'denyaccess')
		UNION ALL SELECT format('publication %I is FOR ALL TABLES, so a subscriber of the slot %s would stop at the shadow; list it in subscribers, or pass --ignore-slot %2$s', pubname, slot)
		  FROM pg_publication, unnest($3::text[]) slot WHERE puballtables`, tables, known, strangers)
	return append(obstacles, "")[0], err
}

// everything returns the node's links that carry every table, shadows too.
func (n *Node) everything(ctx context.Context) (links []*Link, err error) {
	for _, l := range n.Out {
		all, err := postgres.Holds(ctx, n.Pool, "SELECT bool_or(puballtables) FROM pg_publication WHERE pubname = ANY ($1)", l.Publications)
		if err != nil {
			return nil, err
		} else if all {
			links = append(links, l)
		}
	}
	return links, nil
}

// Shield gives the subscribers of a publication FOR ALL TABLES a stub of each table in the node's
// work schemas. They stop at a row of a table that they lack, and discard one of a table that they
// have not subscribed to. A stub is unlogged, so that it is not published in turn.
func (n *Node) Shield(ctx context.Context, schemas []string) error {
	links, err := n.everything(ctx)
	if err != nil || len(links) == 0 {
		return err
	}
	stubs, err := postgres.Texts(ctx, n.Pool, `SELECT format('CREATE SCHEMA IF NOT EXISTS %s; CREATE UNLOGGED TABLE IF NOT EXISTS %s (%s)',
		  c.relnamespace::regnamespace, c.oid::regclass, string_agg(quote_ident(attname) || ' text', ', '))
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		WHERE c.relkind IN ('r', 'p') AND c.relnamespace::regnamespace::text = ANY ($1) GROUP BY c.oid`, schemas)
	for _, l := range links {
		err = cmp.Or(err, postgres.ExecAll(ctx, l.To.Pool, strings.Join(stubs, "; ")))
	}
	return err
}

// Unshield removes the stubs, once the node has stopped writing to its shadow.
func (n *Node) Unshield(ctx context.Context, schemas []string, p Patience) error {
	links, err := n.everything(ctx)
	for _, l := range links {
		err = cmp.Or(err, l.CatchUp(ctx, p))
	}
	for _, l := range links {
		if err == nil {
			err = dropSchemas(ctx, l.To, schemas)
		}
	}
	return err
}

func dropSchemas(ctx context.Context, n *Node, schemas []string) error {
	return postgres.ExecAll(ctx, n.Pool, "DROP SCHEMA IF EXISTS "+strings.Join(schemas, ", ")+" CASCADE")
}

// Twin is a table and its shadow.
type Twin struct{ Table, Shadow schema.Name }

// Enlist makes the subscriptions that write to some tables know their shadows too. A subscription
// knows a table by its oid, and silently drops the changes of any other. It can only be told of one
// that its publisher has, so that is given empty decoys for a moment.
func (n *Node) Enlist(ctx context.Context, twins []Twin) error {
	for _, l := range n.In {
		subscribed, err := l.subscribed(ctx)
		if err != nil {
			return err
		}
		var decoys []schema.Name
		var create []string
		for _, t := range twins {
			if slices.Contains(subscribed, t.Table) {
				decoys, create = append(decoys, t.Shadow), append(create, "CREATE SCHEMA IF NOT EXISTS "+postgres.Ident(t.Shadow.Schema), "CREATE TABLE IF NOT EXISTS "+ident(t.Shadow)+" ()")
			}
		}
		if decoys == nil {
			continue
		}
		err = postgres.ExecAll(ctx, l.From.Pool, strings.Join(create, "; "))
		if err == nil {
			err = l.register(ctx, l.Publications, decoys...)
		}
		if err != nil {
			return err
		}
		if err := n.Delist(ctx, twins); err != nil {
			return err
		}
	}
	return nil
}

// Delist removes any decoys that Enlist has left.
func (n *Node) Delist(ctx context.Context, twins []Twin) (err error) {
	var schemas []string
	for _, t := range twins {
		schemas = append(schemas, postgres.Ident(t.Shadow.Schema))
	}
	for _, l := range n.In {
		if l.slony == nil {
			err = cmp.Or(err, dropSchemas(ctx, l.From, schemas))
		}
	}
	return err
}

// CheckEnlisted returns a statement that fails unless every subscription to a table has its shadow.
func CheckEnlisted(t Twin) string {
	return "DO " + postgres.EscapedLiteral(fmt.Sprintf(`BEGIN
		IF EXISTS (SELECT srsubid, 'r'::"char" FROM pg_catalog.pg_subscription_rel WHERE srrelid = %s::regclass
		    EXCEPT SELECT srsubid, srsubstate FROM pg_catalog.pg_subscription_rel WHERE srrelid = %s::regclass) THEN
		  RAISE 'a subscription was refreshed during the rebuild, and no longer knows the shadow of %%', %[1]s;
		END IF; END`, postgres.EscapedLiteral(ident(t.Table)), postgres.EscapedLiteral(ident(t.Shadow))))
}
