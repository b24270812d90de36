package alter

import (
	"encoding/json"
	"fmt"

	"instep/internal/clickhouse"
	"instep/internal/migrate"
)

// inFlight is stored before a statement is sent, and again once it has been accepted.
type inFlight struct {
	Digest   string            `json:"digest"`
	QueryID  string            `json:"query_id"`
	Database string            `json:"database,omitempty"`
	Table    string            `json:"table,omitempty"`
	Named    []clickhouse.Name `json:"named,omitempty"`
	Evidence evidence          `json:"trace"`
	// KeepsNames says that it renames no column. The first release did not record that.
	KeepsNames bool `json:"keeps_names,omitempty"`
	// Marks and LastMutation are from before it.
	Marks        migrate.Marks `json:"marks"`
	LastMutation int64         `json:"last_mutation"`
	// Accepted says that it has run, and Mutation is the number of the last mutation then.
	Accepted bool  `json:"accepted,omitempty"`
	Mutation int64 `json:"mutation,omitempty"`
	// Answer is an error from the server that leaves open whether it has run.
	Answer string `json:"answer,omitempty"`
}

func (f *inFlight) table() clickhouse.Name {
	return clickhouse.Name{Database: f.Database, Table: f.Table}
}

func (f *inFlight) mutates() bool { return f.Mutation > f.LastMutation }

// ownMutations is the condition for its mutations in system.mutations.
func (f *inFlight) ownMutations() string {
	return fmt.Sprintf("%s AND %s BETWEEN %d AND %d", f.table().Where(), mutationNumber, f.LastMutation+1, f.Mutation)
}

func (f *inFlight) unknownOutcome() error {
	if f.Answer == "" {
		return migrate.ErrUnknownOutcome
	}
	return fmt.Errorf("%w: %s\n"+
		"  it may have run, or may yet run, on some hosts or on all; see system.mutations and system.distributed_ddl_queue",
		migrate.ErrUnknownOutcome, f.Answer)
}

func readInFlight(run *migrate.Run) (*inFlight, error) {
	f := &inFlight{}
	if err := json.Unmarshal(run.Position.InFlight, f); err != nil {
		return nil, fmt.Errorf("run %s in %s is damaged: %w", run.ID, journalTable, err)
	}
	return f, nil
}

func statementPrefix(runID string) string { return "instep statement " + runID + " " }

// savedSuffix ends the query id of the journal's write that comes just before a statement.
const savedSuffix = " saved"
