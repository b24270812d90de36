package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"

	"instep/internal/blob"
	"instep/internal/schema"
)

var (
	// ErrConflict says that a table is no longer at the metadata that a writer began from.
	ErrConflict = errors.New("another process has committed to it meanwhile")
	// ErrTakenOver says that a later writer has claimed the copy.
	ErrTakenOver = errors.New("another process has taken the copy over")
)

// Tx is a transaction.
type Tx struct {
	ctx context.Context
	tx  *sql.Tx
}

// Commit makes the changes of a function, all or none.
func (c *Catalog) Commit(ctx context.Context, change func(*Tx) error) error {
	return c.transaction(ctx, func(tx *Tx) error {
		// A newer binary may have migrated the catalog since it was opened.
		if _, _, err := c.format(ctx, tx.tx); err != nil {
			return err
		}
		return change(tx)
	})
}

func (c *Catalog) transaction(ctx context.Context, change func(*Tx) error) error {
	if c.readOnly {
		return blob.ErrReadOnly
	}
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("cannot write to the catalog: %w", err)
	}
	if err := change(&Tx{ctx, tx}); err != nil {
		_ = tx.Rollback() // an error has ended it too
		return err
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("the catalog did not confirm the commit, which may or may not have been made: %w", err)
	}
	return nil
}

func (t *Tx) exec(statement string, args ...any) (rows int64, err error) {
	result, err := t.tx.ExecContext(t.ctx, statement, args...)
	if err != nil {
		return 0, fmt.Errorf("cannot write to the catalog: %w", err)
	}
	return result.RowsAffected()
}

// one runs a statement that fails in the given way unless it changes a row.
func (t *Tx) one(otherwise error, statement string, args ...any) error {
	rows, err := t.exec(statement, args...)
	if err == nil && rows == 0 {
		return otherwise
	}
	return err
}

// Swap moves a table from one metadata file to another. An empty location stands for no table. No
// location is used twice, so a table that has changed and changed back is still a conflict.
func (t *Tx) Swap(name schema.Name, from, to string) error {
	conflict := fmt.Errorf("%s: %w", name, ErrConflict)
	switch {
	case to == "":
		return t.one(conflict, "DELETE FROM iceberg_tables"+whereTable+" AND metadata_location = $4", Name, name.Schema, name.Table, from)
	case from != "":
		return t.one(conflict, "UPDATE iceberg_tables SET previous_metadata_location = $4, metadata_location = $5"+
			whereTable+" AND metadata_location = $4", Name, name.Schema, name.Table, from, to)
	}
	if _, err := t.exec(`INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
		VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING`, Name, name.Schema); err != nil {
		return err
	}
	// Engines read a missing iceberg_type as TABLE, and the first layout of their catalog lacks the column.
	return t.one(conflict, `INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
		VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, Name, name.Schema, name.Table, to)
}

// Hide stores the location of a table that readers do not see. An empty one removes it.
func (t *Tx) Hide(owner, id, location string) (err error) {
	if location == "" {
		_, err = t.exec("DELETE FROM instep_hidden WHERE owner = $1 AND id = $2", owner, id)
	} else {
		_, err = t.exec("INSERT INTO instep_hidden VALUES ($1, $2, $3) "+
			"ON CONFLICT (owner, id) DO UPDATE SET metadata_location = $3", owner, id, location)
	}
	return err
}

// Claim gives a copy its next epoch.
func (t *Tx) Claim(owner string) (uint32, error) {
	rows, err := query(t.ctx, t.tx, "INSERT INTO instep_copies VALUES ($1, 1) "+
		"ON CONFLICT (owner) DO UPDATE SET epoch = instep_copies.epoch + 1 RETURNING epoch", owner)
	if err != nil {
		return 0, fmt.Errorf("cannot write to the catalog: %w", err)
	}
	epoch, err := strconv.ParseUint(rows[0][0], 10, 32)
	return uint32(epoch), err
}

// Fence fails unless the copy is at an epoch, and keeps it there until the transaction ends.
func (t *Tx) Fence(owner string, epoch uint32) error {
	return t.one(ErrTakenOver, "UPDATE instep_copies SET epoch = epoch WHERE owner = $1 AND epoch = $2", owner, int64(epoch))
}

// Store sets records of a copy. An empty value removes one, of either kind.
func (t *Tx) Store(owner string, kind Kind, records map[string]string) (err error) {
	for name, value := range records {
		if value == "" {
			_, err = t.exec("DELETE FROM instep_records WHERE owner = $1 AND name = $2", owner, name)
		} else {
			_, err = t.exec("INSERT INTO instep_records VALUES ($1, $2, $3, $4) "+
				"ON CONFLICT (owner, name) DO UPDATE SET value = excluded.value", owner, name, string(kind), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
