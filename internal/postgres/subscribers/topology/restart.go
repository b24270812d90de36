package topology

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

// SlotsReading returns the slots that may carry some of the node's tables, given by their oids, to a subscription.
func (n *Node) SlotsReading(ctx context.Context, tables []uint32) (slots []string, err error) {
	publications, err := postgres.Texts(ctx, n.Pool, `SELECT DISTINCT pubname::text FROM pg_publication_tables p
		JOIN pg_namespace s ON s.nspname = p.schemaname JOIN pg_class c ON (c.relnamespace, c.relname) = (s.oid, p.tablename)
		WHERE c.oid = ANY ($1) AND pubname !~ $2`, tables, postgres.CopyNames)
	if err != nil {
		return nil, err
	}
	for _, l := range n.Out {
		if slices.ContainsFunc(l.Subscription.Publications, func(name string) bool { return slices.Contains(publications, name) }) {
			slots = append(slots, l.Subscription.Slot)
		}
	}
	for _, s := range n.UnknownSlots {
		if slices.ContainsFunc(publications, s.MayRead) {
			slots = append(slots, s.Name)
		}
	}
	return slots, nil
}

// MayRead is false only if the slot is known not to read a publication.
func (s Slot) MayRead(publication string) bool {
	return s.Command == "" || strings.Contains(strings.ToLower(s.Command), strings.ToLower(publication))
}

// checkRestart refuses a rebuild of tables with a reader that instep cannot restart.
func (n *Node) checkRestart(ctx context.Context, tables []uint32) error {
	slots, err := n.SlotsReading(ctx, tables)
	if err != nil {
		return err
	}
	for _, name := range slots {
		l := n.linkOf(name)
		switch {
		case l == nil:
			return fmt.Errorf("the slot %[1]s may feed the table to a subscriber that is not listed or cannot be reached, "+
				"and after a rebuild that could store wrong values until it is restarted\n"+
				"  list it under subscribers in a pipeline file and apply to that, "+
				"or pass --ignore-slot %[1]s if what reads it is no subscription", name)
		case !l.Subscription.Enabled:
			return fmt.Errorf("%s is disabled, and must be restarted once it has passed the rebuild\n  enable it, and let it catch up", l)
		}
		if err := l.checkOwner(ctx, "restarted after a rebuild"); err != nil {
			return err
		}
	}
	return nil
}

// linkOf returns the link that reads a slot of the node's, or nil.
func (n *Node) linkOf(slot string) *Link {
	if i := slices.IndexFunc(n.Out, func(l *Link) bool { return l.Subscription.Slot == slot }); i >= 0 {
		return n.Out[i]
	}
	return nil
}

// RestartWorkers ends the apply workers that read some slots, once they have caught up. Their servers start new ones.
// It reports as a flaw any that has been disabled or left out of the pipeline since the rebuild began.
func (n *Node) RestartWorkers(ctx context.Context, slots []string, policy WaitPolicy, flaw func(error)) error {
	for _, name := range slots {
		l := n.linkOf(name)
		if l == nil || !l.Subscription.Enabled {
			flaw(fmt.Errorf("the subscription that reads the slot %s could not be restarted, so a column that is added there can get wrong values\n"+
				"  disable and enable it once it has caught up", name))
			continue
		}
		if err := l.restart(ctx, policy); err != nil {
			return err
		}
	}
	return nil
}

// restart ends only the leader, which takes any parallel workers with it. That counts as no error of the subscription's.
func (l *Link) restart(ctx context.Context, policy WaitPolicy) error {
	if err := l.CatchUp(ctx, policy); err != nil {
		return err
	}
	leaders, err := postgres.Texts(ctx, l.To.Pool, `SELECT pid::text FROM pg_stat_subscription s
		WHERE subid = (`+subscriptionSQL+`) AND pid IS NOT NULL AND relid IS NULL AND to_jsonb(s) ->> 'leader_pid' IS NULL`, l.Subscription.Name)
	if err != nil {
		return err
	}
	return policy.await(ctx, l.String()+" to restart", func() (bool, string, error) {
		left, err := postgres.Texts(ctx, l.To.Pool,
			"SELECT pg_terminate_backend(pid)::text FROM pg_stat_subscription WHERE pid::text = ANY ($1)", leaders)
		return err == nil && len(left) == 0, "", err
	})
}
