package alter

import (
	"context"
	"fmt"
	"strconv"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// Mutation is one that has not finished, whoever began it.
type Mutation struct {
	Table     string `json:"table"`
	ID        string `json:"id"`
	Command   string `json:"command"`
	PartsLeft int64  `json:"parts_left"`
	// Rows are in the parts that it is done with, of Total.
	Rows  int64 `json:"rows"`
	Total int64 `json:"total_rows"`
	// Failure is why its last attempt at a part failed. The server keeps trying.
	Failure string `json:"failure,omitempty"`

	name clickhouse.Name
}

// mutationNumber orders a table's mutations: an id is mutation_7.txt, or 0000000007 if it is Replicated.
const mutationNumber = "toInt64(extract(mutation_id, '[0-9]+'))"

// Mutations returns those of the target's database, or of all if it names none.
func (d *Database) Mutations(ctx context.Context) ([]Mutation, error) {
	if !d.db.Named {
		return d.pending(ctx, "1")
	}
	return d.pending(ctx, "database = "+clickhouse.Literal(d.db.Database))
}

func (d *Database) pending(ctx context.Context, where string) ([]Mutation, error) {
	rows, err := d.db.Strings(ctx, "SELECT database, table, mutation_id, arrayStringConcat(groupArray(command), ', '), toString(any(parts_to_do)), any("+clickhouse.MutationFailure+") "+
		"FROM system.mutations WHERE NOT is_done AND "+where+" GROUP BY database, table, mutation_id ORDER BY database, table, "+mutationNumber)
	if err != nil {
		return nil, err
	}
	mutations := make([]Mutation, len(rows))
	for i, row := range rows {
		name := clickhouse.Name{Database: row[0], Table: row[1]}
		sums, err := d.db.Strings(ctx, "SELECT toString(sumIf(rows, name NOT IN (SELECT arrayJoin(parts_to_do_names) FROM system.mutations WHERE "+name.Where()+
			" AND mutation_id = "+clickhouse.Literal(row[2])+"))), toString(sum(rows)) FROM system.parts WHERE active AND NOT startsWith(name, 'patch-') AND "+name.Where())
		if err != nil {
			return nil, err
		}
		mutations[i] = Mutation{name.String(), row[2], syntax.Redact(row[3]), number(row[4]), number(sums[0][0]), number(sums[0][1]), row[5], name}
	}
	return mutations, nil
}

// storage gives the table that has the mutations of a table or a view. A materialized view passes them to its inner table.
func (d *Database) storage(ctx context.Context, table clickhouse.Name) (clickhouse.Name, error) {
	rows, err := d.db.Strings(ctx, "SELECT if(empty(uuid), '.inner.' || name, '.inner_id.' || toString(uuid)) FROM system.tables "+
		"WHERE engine = 'MaterializedView' AND database = "+clickhouse.Literal(table.Database)+" AND name = "+clickhouse.Literal(table.Table))
	if len(rows) > 0 {
		table.Table = rows[0][0]
	}
	return table, err
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // the server has printed it
	return n
}

// lastMutation returns the highest number among a table's mutations, or -1.
func (d *Database) lastMutation(ctx context.Context, table clickhouse.Name) (int64, error) {
	rows, err := d.db.Strings(ctx, "SELECT toString(if(count() = 0, -1, max("+mutationNumber+"))) FROM system.mutations WHERE "+table.Where())
	if err != nil {
		return 0, err
	}
	return number(rows[0][0]), nil
}

// Kill is the statement that ends the mutation.
func (m Mutation) Kill() string {
	return "KILL MUTATION WHERE " + m.name.Where() + " AND mutation_id = " + clickhouse.Literal(m.ID)
}

func (m Mutation) stuck() error {
	return fmt.Errorf("mutation %s of %s, %s, is stuck: %s\n  mend the cause, or end it with: %s", m.ID, m.Table, m.Command, m.Failure, m.Kill())
}
