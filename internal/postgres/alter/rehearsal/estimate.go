package rehearsal

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

// ManyRows is the most that DML may write, or read of a large table, in a moment.
const ManyRows = 10_000

// Estimate is what the server expects of DML.
type Estimate struct {
	// Rows are those that it writes, or that a query returns.
	Rows int64
	// Read is how many rows it reads of each live table. All of them are -1.
	Read map[uint32]int64
}

// planNode is a node of the server's plan.
type planNode struct {
	Type   string     `json:"Node Type"`
	Schema string     `json:"Schema"`
	Table  string     `json:"Relation Name"`
	Index  string     `json:"Index Name"`
	Rows   float64    `json:"Plan Rows"`
	Plans  []planNode `json:"Plans"`
}

// Estimate has the server plan DML on the live tables, as a query, so that it takes no lock that a writer would.
// It returns nil if the statement needs what only the script makes.
func (r *Rehearsal) Estimate(ctx context.Context, st syntax.Statement) (*Estimate, error) {
	query := st.Clone().AsQuery()
	if query == nil {
		return nil, nil
	}
	for _, name := range syntax.Find[*pg.RangeVar](query) {
		relation, err := r.Clones.Resolve(ctx, name)
		if err != nil {
			return nil, err
		}
		live, isClone := r.Clones.Origin(relation.OID)
		if !isClone {
			continue
		}
		if name.Alias == nil {
			name.Alias = &pg.Alias{Aliasname: name.Relname}
		}
		name.Schemaname, name.Relname = live.Schema, live.Name
	}
	sql, err := syntax.Deparse(query)
	if err != nil {
		return nil, err
	}
	var explained []byte
	err = InSavepoint(ctx, r.Conn, func() error {
		const settings = "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off"
		results, err := r.Conn.PgConn().Exec(ctx, settings+"; EXPLAIN (VERBOSE, FORMAT JSON) "+sql).ReadAll()
		if err != nil {
			return err
		}
		explained = results[len(results)-1].Rows[0][0]
		return errDiscarded
	})
	switch {
	case postgres.Code(err) != "" && !postgres.Passing(err):
		return nil, nil
	case !errors.Is(err, errDiscarded):
		return nil, postgres.Explained(err)
	}
	var plans []struct{ Plan planNode }
	if err := json.Unmarshal(explained, &plans); err != nil {
		return nil, err
	}
	e := &Estimate{Rows: int64(plans[0].Plan.Rows), Read: map[uint32]int64{}}
	return e, r.addReads(ctx, e, plans[0].Plan, -1)
}

// addReads adds the scans of a plan. A limit that is not -1 ends a scan of an index early.
func (r *Rehearsal) addReads(ctx context.Context, e *Estimate, node planNode, limit int64) error {
	if node.Table != "" {
		table, err := catalog.OID(ctx, r.Conn, postgres.Ident(node.Schema, node.Table))
		if err != nil {
			return err
		}
		rows := int64(node.Rows)
		if limit >= 0 {
			rows = min(rows, limit)
		}
		lacksIndex, err := r.usesDroppedIndex(ctx, node.Schema, node)
		if err != nil {
			return err
		}
		if node.Type == "Seq Scan" || lacksIndex || e.Read[table] < 0 {
			e.Read[table] = -1
		} else {
			e.Read[table] += rows
		}
	}
	switch {
	case node.Type == "Limit":
		limit = int64(node.Rows)
	case !slices.Contains([]string{"Append", "Merge Append", "Result"}, node.Type):
		limit = -1
	}
	for _, child := range node.Plans {
		if err := r.addReads(ctx, e, child, limit); err != nil {
			return err
		}
	}
	return nil
}

// usesDroppedIndex reports whether a scan counts on an index that the script has dropped by then.
func (r *Rehearsal) usesDroppedIndex(ctx context.Context, schema string, node planNode) (bool, error) {
	if node.Index != "" {
		index, err := r.Clones.Resolve(ctx, &pg.RangeVar{Schemaname: schema, Relname: node.Index})
		return index.OID == 0, err
	}
	for _, child := range node.Plans {
		if !strings.HasPrefix(child.Type, "Bitmap") || child.Table != "" {
			continue
		}
		if dropped, err := r.usesDroppedIndex(ctx, schema, child); err != nil || dropped {
			return dropped, err
		}
	}
	return false, nil
}
