package subscribers

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
)

// An apply worker keeps a map of columns for each of its publisher's oids, and a change to its own table
// renews only one of those that lead there. A rebuild gives the published table a second oid. A column
// that the subscriber then adds is looked up past the end of a stale map, and silently takes another
// column's values. So the worker is restarted once it has passed the swap.

// Readers returns the slots that may carry some of the node's tables to a subscription.
func (n *Node) Readers(ctx context.Context, tables []uint32) (slots []string, err error) {
	publications, err := postgres.Texts(ctx, n.Pool, `SELECT DISTINCT pubname::text FROM pg_publication_tables p JOIN pg_namespace s ON s.nspname = p.schemaname
		JOIN pg_class c ON (c.relnamespace, c.relname) = (s.oid, p.tablename) WHERE c.oid = ANY ($1) AND pubname !~ $2`, tables, postgres.CopyNames)
	for _, l := range n.Out {
		if slices.ContainsFunc(l.Publications, func(name string) bool { return slices.Contains(publications, name) }) {
			slots = append(slots, l.Slot)
		}
	}
	for _, s := range n.strangers {
		if slices.ContainsFunc(publications, s.mayRead) {
			slots = append(slots, s.Name)
		}
	}
	return slots, err
}

func (s slot) mayRead(publication string) bool {
	return s.Command == "" || strings.Contains(strings.ToLower(s.Command), strings.ToLower(publication))
}

// checkRestart refuses a rebuild of tables whose listed readers the role cannot restart.
func (n *Node) checkRestart(ctx context.Context, tables []uint32) error {
	slots, err := n.Readers(ctx, tables)
	for _, l := range n.Out {
		if err == nil && slices.Contains(slots, l.Slot) {
			err = l.checkOwner(ctx, "restarted after a rebuild")
		}
	}
	return err
}

// Restart ends the apply workers that read some slots, once they have caught up. Their servers start new ones.
func (n *Node) Restart(ctx context.Context, slots []string, p Patience, tell func(string)) error {
	for _, name := range slots {
		i := slices.IndexFunc(n.Out, func(l *Link) bool { return l.Slot == name && l.Enabled })
		if i < 0 {
			tell(fmt.Sprintf("if a subscription reads the slot %s, disable and enable it once it has caught up: until then, a column that is added there can get wrong values", name))
		} else if err := n.Out[i].restart(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// restart ends only the leader, which takes any parallel workers with it. That counts as no error of the subscription's.
func (l *Link) restart(ctx context.Context, p Patience) error {
	if err := l.CatchUp(ctx, p); err != nil {
		return err
	}
	leaders, err := postgres.Texts(ctx, l.To.Pool, `SELECT pid::text FROM pg_stat_subscription s
		WHERE subid = (`+subscriptionSQL+`) AND pid IS NOT NULL AND relid IS NULL AND to_jsonb(s) ->> 'leader_pid' IS NULL`, l.Name)
	if err != nil {
		return err
	}
	return p.await(ctx, l.String()+" to restart", func() (bool, string, error) {
		left, err := postgres.Texts(ctx, l.To.Pool, "SELECT pg_terminate_backend(pid)::text FROM pg_stat_subscription WHERE pid::text = ANY ($1)", leaders)
		return err == nil && len(left) == 0, "", err
	})
}
