package subscribers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// slonyGrace is how long an idle slon takes by default to look for new events.
const slonyGrace = 10 * time.Second

// slonyNode is a database's place in a Slony-I cluster.
type slonyNode struct {
	Schema string // quoted
	ID     int
}

func readSlony(ctx context.Context, q postgres.Querier) ([]slonyNode, error) {
	schemas, err := postgres.Texts(ctx, q, `SELECT relnamespace::regnamespace::text FROM pg_class
		WHERE relname = 'sl_local_node_id' AND relkind = 'S' ORDER BY 1`)
	nodes := make([]slonyNode, len(schemas))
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
	for i, own := range top.Source.slony {
		for _, n := range top.Subscribers {
			if n.slonyID(own.Schema) != 0 {
				join(&Link{From: top.Source, To: n, sub: subscription{Name: own.Schema, Enabled: true}, slony: &top.Source.slony[i]})
			}
		}
	}
}

func (n *Node) slonyID(schemaName string) int {
	if i := slices.IndexFunc(n.slony, func(s slonyNode) bool { return s.Schema == schemaName }); i >= 0 {
		return n.slony[i].ID
	}
	return 0
}

// FedBySlony reports whether Slony-I feeds the node.
func (n *Node) FedBySlony() bool {
	return slices.ContainsFunc(n.In, func(l *Link) bool { return l.slony != nil })
}

// slonyTable is a table's place in a set.
type slonyTable struct {
	Schema    string
	ID        int
	Key       string // the index by which rows are found
	Origin    int
	Receivers []int
}

// slonyTables returns the entries of a table and its descendants in the source's clusters.
func (top *Topology) slonyTables(ctx context.Context, name schema.Name) (all []slonyTable, err error) {
	for _, own := range top.Source.slony {
		sql := fmt.Sprintf(`%s SELECT $2::text, tab_id, tab_idxname::text, set_origin,
			  ARRAY(SELECT sub_receiver FROM %[2]s.sl_subscribe WHERE sub_set = set_id ORDER BY 1)
			FROM %[2]s.sl_table JOIN %[2]s.sl_set ON set_id = tab_set WHERE tab_reloid IN (TABLE family)`, familySQL, own.Schema)
		found, err := postgres.Rows[slonyTable](ctx, top.Source.Pool, sql, ident(name), own.Schema)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// dropFromSetSQL takes the table out of its set. Slony wants its event lock before anything that makes an event.
func (t slonyTable) dropFromSetSQL() string {
	return fmt.Sprintf("LOCK TABLE %[1]s.sl_event_lock, %[1]s.sl_config_lock; SELECT %[1]s.setDropTable(%[2]d)", t.Schema, t.ID)
}

// slonyScript returns what the source runs to have the node run a block of PL/pgSQL, as EXECUTE
// SCRIPT would. The source must run whatever it sends, so the block looks at where it is.
func (n *Node) slonyScript(block string) []string {
	source := n.In[slices.IndexFunc(n.In, func(l *Link) bool { return l.slony != nil })].slony
	cluster := source.Schema
	id := n.slonyID(cluster)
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

// findSlonyReplicas fills in a table's sets, and its replicas on the nodes that subscribe to them.
func (top *Topology) findSlonyReplicas(ctx context.Context, t *table) (err error) {
	t.slony, err = top.slonyTables(ctx, t.name)
	if err != nil {
		return err
	}
	source := top.Source
	for _, entry := range t.slony {
		if entry.Origin != source.slonyID(entry.Schema) {
			t.unmanaged = fmt.Sprintf("Slony-I feeds %s from node %d; apply the change there", t.name, entry.Origin)
			return nil
		}
		for _, id := range entry.Receivers {
			i := slices.IndexFunc(source.Out, func(l *Link) bool {
				return l.slony != nil && l.sub.Name == entry.Schema && l.To.slonyID(entry.Schema) == id
			})
			if i < 0 {
				t.unmanaged = fmt.Sprintf("Slony-I sends %s to node %d, which %s", t.name, id, top.whyMissing(""))
				continue
			}
			r := &replica{link: source.Out[i]}
			r.shape, err = readShape(ctx, r.link.To.Pool, t.name)
			if err != nil {
				return err
			}
			t.replicas[r.link.To] = r
		}
	}
	return nil
}

// checkSlonyKey refuses to change the index by which Slony-I finds the rows of a table, which may be nil.
func checkSlonyKey(t *table, name string) error {
	if t != nil && slices.ContainsFunc(t.slony, func(entry slonyTable) bool { return entry.Key == name }) {
		return fmt.Errorf("the rows of %s are found by the index %s in its Slony-I set\n"+
			"  take the table out of the set first, and add it again with its new key", t.name, name)
	}
	return nil
}
