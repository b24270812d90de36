package topology

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// CheckRefresh refuses a link that instep may not refresh, or whose refresh would take in a table
// of the user's that nobody has asked for.
func (l *Link) CheckRefresh(ctx context.Context) error {
	if err := l.checkOwner(ctx, "refreshed"); err != nil {
		return err
	}
	return l.checkPending(ctx, func(name schema.Name) bool { return !isOurs(name) })
}

func (l *Link) checkOwner(ctx context.Context, mustBe string) error {
	owns, err := postgres.Holds(ctx, l.To.Pool,
		"SELECT pg_has_role(subowner, 'usage') FROM pg_subscription WHERE oid = ("+subscriptionSQL+")", l.Subscription.Name)
	if err == nil && !owns {
		return fmt.Errorf("%s must be %s, and the role does not own it\n"+
			"  connect to that subscriber as the subscription's owner", l, mustBe)
	}
	return err
}

func isOurs(name schema.Name) bool { return strings.HasPrefix(name.Schema, postgres.WorkPrefix) }

// checkPending fails if a refresh would take in one of the unwanted tables.
func (l *Link) checkPending(ctx context.Context, unwanted func(schema.Name) bool) error {
	published, err := postgres.Rows[schema.Name](ctx, l.From.Pool,
		"SELECT schemaname::text, tablename::text FROM pg_publication_tables WHERE pubname = ANY ($1)", l.Subscription.Publications)
	if err != nil {
		return err
	}
	subscribed, err := l.subscribed(ctx)
	if err != nil {
		return err
	}
	for _, name := range published {
		switch {
		case slices.Contains(subscribed, name) || !unwanted(name):
		case isOurs(name):
			return migrate.Unfinished(fmt.Errorf("%s cannot be refreshed while another apply has %s on %s\n"+
				"  finish or abort that apply", l, name, l.From.Name))
		default:
			return fmt.Errorf("%s must be refreshed, which would also take in %s, published since its last refresh\n"+
				"  run ALTER SUBSCRIPTION %s REFRESH PUBLICATION there first", l, name, postgres.Ident(l.Subscription.Name))
		}
	}
	return nil
}

func (l *Link) subscribed(ctx context.Context) ([]schema.Name, error) {
	return postgres.Rows[schema.Name](ctx, l.To.Pool, `SELECT n.nspname::text, c.relname::text FROM pg_subscription_rel
		JOIN pg_class c ON c.oid = srrelid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE srsubid = (`+subscriptionSQL+`)`, l.Subscription.Name)
}

// PickPublication picks among some publications the one that is to carry a table of instep's to the subscriber.
func (l *Link) PickPublication(ctx context.Context, among []string) (string, error) {
	names, err := postgres.Texts(ctx, l.From.Pool, `SELECT pubname::text FROM pg_publication
		WHERE pubname = ANY ($1) AND pubinsert AND (puballtables OR pg_has_role(pubowner, 'usage'))
		ORDER BY puballtables DESC, pubname`, among)
	if err != nil {
		return "", err
	}
	if len(names) == 0 {
		return "", fmt.Errorf("a table of instep's must reach %s, and the role owns none of its publications on %s that publish inserts\n"+
			"  connect as the publication's owner", l, l.From.Name)
	}
	return names[0], nil
}

// publish adds a table to a publication, unless that has it.
func (n *Node) publish(ctx context.Context, publication string, table schema.Name) error {
	has, err := postgres.Holds(ctx, n.Pool, `EXISTS (SELECT FROM pg_publication p WHERE pubname = $1 AND (puballtables OR EXISTS (
		SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = to_regclass($2))))`, publication, ident(table))
	if err != nil || has {
		return err
	}
	return postgres.ExecAll(ctx, n.Pool, "ALTER PUBLICATION "+postgres.Ident(publication)+" ADD TABLE "+ident(table))
}

// SubscribeWithoutCopy has the subscription apply changes to tables of instep's from now on, without copying them.
func (l *Link) SubscribeWithoutCopy(ctx context.Context, among []string, tables ...schema.Name) error {
	publication, err := l.PickPublication(ctx, among)
	if err != nil {
		return err
	}
	// The refresh would mark any other table as copied.
	if err := l.checkPending(ctx, func(name schema.Name) bool { return !slices.Contains(tables, name) }); err != nil {
		return err
	}
	for _, table := range tables {
		if err := l.From.publish(ctx, publication, table); err != nil {
			return err
		}
	}
	return l.refresh(ctx, "copy_data = false")
}

func (l *Link) refresh(ctx context.Context, options string) error {
	sql := "ALTER SUBSCRIPTION " + postgres.Ident(l.Subscription.Name) + " REFRESH PUBLICATION WITH (" + options + ")"
	if err := postgres.ExecAll(ctx, l.To.Pool, sql); err != nil {
		return fmt.Errorf("cannot refresh %s: %w", l, err)
	}
	return nil
}

// Refresh brings a subscription in line with the tables that a transaction has published or withdrawn.
type Refresh struct {
	Subscription string `json:"subscription"`
	// Publish are added first, each to a publication that had every other table of its schema.
	Publish []PublishedTable `json:"publish,omitempty"`
}

// PublishedTable is a new table's place in a publication.
type PublishedTable struct {
	Publication string      `json:"publication"`
	Table       schema.Name `json:"table"`
}

// Refresh refreshes one of the node's subscriptions, and waits until its new tables are copied.
func (n *Node) Refresh(ctx context.Context, r Refresh, policy WaitPolicy) error {
	l, err := n.Link(r.Subscription)
	if err != nil {
		return err
	}
	for _, added := range r.Publish {
		if err := l.From.publish(ctx, added.Publication, added.Table); err != nil {
			return err
		}
	}
	if err := l.checkPending(ctx, isOurs); err != nil {
		return err
	}
	if err := l.refresh(ctx, "copy_data = true"); err != nil {
		return err
	}
	return policy.await(ctx, l.String()+" to copy its new tables", func() (done bool, progress string, err error) {
		err = n.Pool.QueryRow(ctx, `SELECT count(*) = 0, concat(string_agg(srsubstate::text, '' ORDER BY srrelid), sum(bytes_processed))
			FROM pg_subscription_rel LEFT JOIN pg_stat_progress_copy ON relid = srrelid
			WHERE srsubstate <> 'r' AND srsubid = (`+subscriptionSQL+`)`, l.Subscription.Name).Scan(&done, &progress)
		if err != nil || done {
			return done, progress, err
		}
		_, err = l.barrier(ctx) // an apply worker finishes a table only when it hears from its publisher
		return false, progress, err
	})
}

// subscriptionSQL selects the oid of the subscription $1.
const subscriptionSQL = `SELECT oid FROM pg_subscription
	WHERE subname = $1 AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())`

func ident(name schema.Name) string { return postgres.Ident(name.Schema, name.Table) }
