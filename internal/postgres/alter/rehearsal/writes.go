package rehearsal

import (
	"context"
	_ "embed"
	"fmt"

	"instep/internal/postgres"
)

//go:embed sql/explain_writes.sql
var explainWritesSQL string

// CheckWrites fails if a publication has the server refuse to update or delete a table's rows.
// It changes nothing, and works in any transaction.
func CheckWrites(ctx context.Context, tx postgres.Querier, oid uint32, name string) error {
	refusal, err := refusalOfWrites(ctx, tx, oid)
	if err != nil || refusal == nil {
		return err
	}
	return unwritable(name, refusal)
}

// refusalOfWrites returns the server's objection to updating or deleting a table's rows, if a publication is the cause.
func refusalOfWrites(ctx context.Context, tx postgres.Querier, oid uint32) (refusal, err error) {
	statements, err := postgres.Texts(ctx, tx, explainWritesSQL, oid)
	if err != nil {
		return nil, err
	}
	err = InSavepoint(ctx, tx, func() error { return postgres.ExecAll(ctx, tx, statements...) })
	switch postgres.Code(err) {
	case postgres.NotInState, postgres.InvalidColumnReference:
		return err, nil
	case "":
		return nil, err
	}
	return nil, nil // the role may not write it
}

func unwritable(name string, refusal error) error {
	return fmt.Errorf("%s is published, and afterwards the application's writes to it would fail: %w\n  "+
		"in the same transaction, give it a replica identity whose columns are all published: a key, or FULL", name, refusal)
}
