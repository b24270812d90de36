package alter

import (
	"errors"
	"fmt"

	"instep/internal/clickhouse"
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

// Kill is the statement that ends the mutation.
func (m Mutation) Kill() string {
	return "KILL MUTATION WHERE " + m.name.Where() + " AND mutation_id = " + clickhouse.Literal(m.ID)
}

func (m Mutation) stuck() error {
	return fmt.Errorf("mutation %s of %s, %s, is stuck: %s\n  fix the cause, or end it with: %s", m.ID, m.Table, m.Command, m.Failure, m.Kill())
}

var errKilled = errors.New("its mutation has left system.mutations unfinished, as after KILL MUTATION")
