package alter

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// systemTables answers questions about tables, mutations and past queries from the server's system tables.
type systemTables struct{ db *clickhouse.DB }

func (sys systemTables) marks(ctx context.Context, names []clickhouse.Name) (migrate.Marks, error) {
	marks := migrate.Marks{}
	if len(names) == 0 {
		return marks, nil
	}
	pairs := make([]string, len(names))
	for i, name := range names {
		pairs[i] = "(" + clickhouse.Literal(name.Database) + ", " + clickhouse.Literal(name.Table) + ")"
	}
	rows, err := sys.db.Strings(ctx, "SELECT database, name, toString(uuid), hex(sipHash128(create_table_query)) FROM system.tables "+
		"WHERE (database, name) IN ("+strings.Join(pairs, ", ")+")")
	for _, row := range rows {
		marks[row[0]+"."+row[1]] = migrate.Mark{Born: row[2], Shape: row[3]}
	}
	return marks, err
}

// storage gives the table that has the mutations of a table or a view. A materialized view passes them to its inner table.
func (sys systemTables) storage(ctx context.Context, table clickhouse.Name) (clickhouse.Name, error) {
	rows, err := sys.db.Strings(ctx, "SELECT if(empty(uuid), '.inner.' || name, '.inner_id.' || toString(uuid)) FROM system.tables "+
		"WHERE engine = 'MaterializedView' AND "+table.WhereTable())
	if len(rows) > 0 {
		table.Table = rows[0][0]
	}
	return table, err
}

// pendingMutations returns the unfinished ones that meet a condition on system.mutations.
func (sys systemTables) pendingMutations(ctx context.Context, where string) ([]Mutation, error) {
	rows, err := sys.db.Strings(ctx, "SELECT database, table, mutation_id, arrayStringConcat(groupArray(command), ', '), "+
		"toString(any(parts_to_do)), any("+clickhouse.MutationFailure+") "+
		"FROM system.mutations WHERE NOT is_done AND "+where+" GROUP BY database, table, mutation_id "+
		"ORDER BY database, table, "+mutationNumber)
	if err != nil {
		return nil, err
	}
	mutations := make([]Mutation, len(rows))
	for i, row := range rows {
		name := clickhouse.Name{Database: row[0], Table: row[1]}
		sums, err := sys.db.Strings(ctx, "SELECT toString(sumIf(rows, name NOT IN ("+
			"SELECT arrayJoin(parts_to_do_names) FROM system.mutations WHERE "+name.Where()+
			" AND mutation_id = "+clickhouse.Literal(row[2])+"))), toString(sum(rows)) "+
			"FROM system.parts WHERE active AND NOT startsWith(name, 'patch-') AND "+name.Where())
		if err != nil {
			return nil, err
		}
		mutations[i] = Mutation{
			Table: name.String(), ID: row[2], Command: syntax.Redact(row[3]), Failure: row[5], name: name,
			PartsLeft: number(row[4]), Rows: number(sums[0][0]), Total: number(sums[0][1]),
		}
	}
	return mutations, nil
}

// lastMutation returns the highest number among a table's mutations, or -1.
func (sys systemTables) lastMutation(ctx context.Context, table clickhouse.Name) (int64, error) {
	rows, err := sys.db.Strings(ctx, "SELECT toString(if(count() = 0, -1, max("+mutationNumber+"))) "+
		"FROM system.mutations WHERE "+table.Where())
	if err != nil {
		return 0, err
	}
	return number(rows[0][0]), nil
}

// syncReplica has a Replicated table learn of its mutations, which reach it through Keeper.
func (sys systemTables) syncReplica(ctx context.Context, table clickhouse.Name) error {
	rows, err := sys.db.Strings(ctx, "SELECT name FROM system.tables WHERE startsWith(engine, 'Replicated') AND "+table.WhereTable())
	if err != nil || len(rows) == 0 {
		return err
	}
	return sys.db.Exec(ctx, "SYSTEM SYNC REPLICA "+table.SQL()+" PULL")
}

// checkNotKilled tells a mutation that has finished from one that was ended, which the server forgets.
// It also forgets a finished one, but only once many later ones have finished.
func (sys systemTables) checkNotKilled(ctx context.Context, f *inFlight) error {
	rows, err := sys.db.Strings(ctx, fmt.Sprintf("SELECT toString(countIf(%[1]s = %[2]d AND is_done) > 0 "+
		"OR countIf(%[1]s < %[2]d) = 0 AND uniqExactIf(mutation_id, is_done) >= 100) "+
		"FROM system.mutations WHERE %[3]s", mutationNumber, f.Mutation, f.table().Where()))
	if err != nil {
		return migrate.Unfinished(err)
	}
	if rows[0][0] != "1" {
		return errKilled
	}
	return nil
}

// evidence gives what will show whether a statement has run. One that goes through Keeper's queue of
// DDL can still be waiting there while this server's catalog is unchanged.
func (sys systemTables) evidence(ctx context.Context, st *statement) (evidence, error) {
	if st.evidence == harmless || st.evidence == onlyLogged {
		return st.evidence, nil
	}
	databases := []string{"''"}
	for _, name := range st.named {
		databases = append(databases, clickhouse.Literal(name.Database))
	}
	replicated, err := sys.db.Strings(ctx, "SELECT name FROM system.databases WHERE engine = 'Replicated' "+
		"AND name IN ("+strings.Join(databases, ", ")+")")
	if st.onCluster() || len(replicated) > 0 {
		return onlyLogged, err
	}
	return st.evidence, err
}

// logged returns the types of a query's rows in the query log, or "unsent" if the log is sure to have any that
// there were: it has the write that came before, and the server has not restarted. Without a log there are none.
func (sys systemTables) logged(ctx context.Context, queryID string) []string {
	if err := sys.db.Exec(ctx, "SYSTEM FLUSH LOGS"); err != nil {
		return nil
	}
	id, saved := clickhouse.Literal(queryID), clickhouse.Literal(queryID+savedSuffix)
	rows, _ := sys.db.Strings(ctx, "SELECT DISTINCT if(query_id = "+id+", toString(type), 'unsent') FROM system.query_log "+
		"WHERE query_id = "+id+" OR query_id = "+saved+" AND type = 'QueryStart' "+
		"AND event_time > now() - uptime() AND getSetting('log_queries_probability') = 1")
	return slices.Concat(rows...)
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // the server has printed it
	return n
}
