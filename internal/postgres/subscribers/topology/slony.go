package topology

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/postgres"
)

// slonyGrace is how long an idle slon takes by default to look for new events.
const slonyGrace = 10 * time.Second

// SlonyNode is a database's place in a Slony-I cluster.
type SlonyNode struct {
	Schema string // quoted
	ID     int
}

func readSlony(ctx context.Context, q postgres.Querier) ([]SlonyNode, error) {
	schemas, err := postgres.Texts(ctx, q, `SELECT relnamespace::regnamespace::text FROM pg_class
		WHERE relname = 'sl_local_node_id' AND relkind = 'S' ORDER BY 1`)
	nodes := make([]SlonyNode, len(schemas))
	for i, name := range schemas {
		nodes[i].Schema = name
		if err := q.QueryRow(ctx, "SELECT last_value FROM "+name+".sl_local_node_id").Scan(&nodes[i].ID); err != nil {
			return nil, fmt.Errorf("it is a node of the Slony-I cluster in schema %s: %w", name, postgres.Explained(err))
		}
	}
	return nodes, err
}

// linkSlony links the source to each listed node of its clusters. How rows get there is Slony's business.
func (top *Topology) linkSlony() {
	for i, own := range top.Source.SlonyClusters {
		for _, n := range top.Subscribers {
			if n.SlonyID(own.Schema) != 0 {
				cluster := Subscription{Name: own.Schema, Enabled: true}
				join(&Link{From: top.Source, To: n, Subscription: cluster, slony: &top.Source.SlonyClusters[i]})
			}
		}
	}
}

// SlonyID returns the node's id in the cluster that has a schema, or 0.
func (n *Node) SlonyID(schemaName string) int {
	if i := slices.IndexFunc(n.SlonyClusters, func(s SlonyNode) bool { return s.Schema == schemaName }); i >= 0 {
		return n.SlonyClusters[i].ID
	}
	return 0
}

// FedBySlony reports whether Slony-I feeds the node.
func (n *Node) FedBySlony() bool {
	return slices.ContainsFunc(n.In, func(l *Link) bool { return l.IsSlony() })
}

// SlonyScript returns what the source runs to have the node run a block of PL/pgSQL, as EXECUTE
// SCRIPT would. The source must run whatever it sends, so the block looks at where it is.
func (n *Node) SlonyScript(block string) []string {
	source := n.In[slices.IndexFunc(n.In, func(l *Link) bool { return l.IsSlony() })].slony
	cluster := source.Schema
	id := n.SlonyID(cluster)
	guarded := fmt.Sprintf("BEGIN IF (SELECT last_value FROM %s.sl_local_node_id) = %d THEN %s END IF; END", cluster, id, block)
	script := "DO " + postgres.EscapedLiteral(guarded)
	return []string{
		fmt.Sprintf("SELECT %s.ddlCapture(%s, '%d,%d')", cluster, postgres.EscapedLiteral(script), source.ID, id),
		"SELECT " + cluster + ".ddlScript_complete(NULL)",
	}
}

// slonyBarrier makes a SYNC. A node stores an event in the transaction that applies it.
func (l *Link) slonyBarrier(ctx context.Context) (poll, error) {
	cluster := l.slony.Schema
	tx, err := l.From.Pool.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // only after another error
	// The lock stops replication, so it must not outlast a frozen instep.
	err = postgres.ExecAll(ctx, tx, "SET LOCAL idle_in_transaction_session_timeout = '5s'; LOCK TABLE "+cluster+".sl_event_lock")
	if err != nil {
		return nil, err
	}
	var event int64
	syncSQL := "SELECT " + cluster + ".createEvent(nspname, 'SYNC', NULL) FROM pg_namespace WHERE oid = $1::text::regnamespace"
	if err := tx.QueryRow(ctx, syncSQL, cluster).Scan(&event); err != nil {
		return nil, err
	}
	if err := tx.Commit(ctx); err != nil {
		return nil, err
	}
	return func() (done bool, progress string, err error) {
		err = l.To.Pool.QueryRow(ctx, `SELECT coalesce(max(ev_seqno), 0) >= $2, coalesce(max(ev_seqno), 0)::text
			FROM `+cluster+".sl_event WHERE ev_origin = $1", l.slony.ID, event).Scan(&done, &progress)
		return done, progress, err
	}, nil
}
