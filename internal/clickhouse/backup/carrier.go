package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// Only a MergeTree can be frozen. So the rows of another engine are copied into one, the carrier, whose
// parts are saved. A restore builds the carrier from those, and inserts its rows into the table.

// carried are the engines that keep their rows on this server, and can be read and written whole.
var carried = []string{"Log", "TinyLog", "StripeLog", "Memory", "Join", "File", "EmbeddedRocksDB"}

// inOrder keeps the order of the rows, which a Log table's readers see.
const inOrder = " SETTINGS max_threads = 1, max_insert_threads = 1, max_rows_to_read = 0, max_bytes_to_read = 0, limit = 0, offset = 0, " +
	"insert_allow_materialized_columns = 1, engine_file_empty_if_not_exists = 1"

// carry saves the rows of a table that is no MergeTree. An empty one needs no carrier.
func (f *freezer) carry(ctx context.Context, table *object) error {
	rows, err := f.Strings(ctx, "SELECT toString(ifNull(total_rows = 0, 0)) FROM system.tables WHERE "+table.name().WhereTable())
	switch {
	case err != nil:
		return err
	case len(rows) == 0: // it has gone, as the next listing finds
		return nil
	case rows[0][0] == "1":
		table.Unsaved = ""
		return nil
	case !slices.Contains(carried, table.Engine):
		return fmt.Errorf("the rows of the engine %s cannot be saved", table.Engine)
	}
	carrier := clickhouse.Name{Database: f.name, Table: fmt.Sprint("carrier_", f.freezes.Add(1))}
	columns, err := f.storedColumns(ctx, table.name())
	if err != nil {
		return err
	}
	f.carries.Store(true)
	if err := f.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+f.name); err != nil {
		return err
	}
	if err := f.Exec(ctx, "CREATE TABLE "+carrier.SQL()+" ENGINE = MergeTree ORDER BY tuple() EMPTY AS SELECT "+columns+" FROM "+table.name().SQL()); err != nil {
		return err
	}
	if err := f.Exec(ctx, "INSERT INTO "+carrier.SQL()+" SELECT "+columns+" FROM "+table.name().SQL()+inOrder); err != nil {
		return err
	}
	made, err := f.readObjects(ctx, carrier.WhereTable())
	if err != nil {
		return err
	}
	if len(made) == 0 {
		return errors.New(carrier.String() + " was dropped by someone else")
	}
	table.Parts, err = f.freeze(ctx, carrier, nil)
	if err != nil {
		return err
	}
	table.Carrier, table.Unsaved = made[0].Definition, ""
	return f.Exec(ctx, "DROP TABLE "+carrier.SQL()+" SYNC")
}

// storedColumns lists, quoted, the columns whose values a table keeps.
func (h *host) storedColumns(ctx context.Context, table clickhouse.Name) (string, error) {
	rows, err := h.Strings(ctx, "SELECT name FROM system.columns WHERE default_kind NOT IN ('ALIAS', 'EPHEMERAL') AND "+table.Where()+" ORDER BY position")
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = clickhouse.Ident(row[0])
	}
	return strings.Join(names, ", "), err
}

// stageCarried makes an item's table in the scratch database, and fills it from its carrier.
func (r *restorer) stageCarried(ctx context.Context, it *item) error {
	table := it.storage()
	definition, err := syntax.ReadDefinition(table.Carrier)
	if err != nil {
		return err
	}
	carrier, _, err := r.build(ctx, it, definition, table.Parts, nil)
	if err != nil {
		return err
	}
	it.staged, it.stagedUUID, err = r.createStaged(ctx, it, r.definitionOf(it, table))
	if err != nil {
		return err
	}
	columns, err := r.storedColumns(ctx, carrier)
	if err != nil {
		return err
	}
	if err := r.Exec(ctx, "INSERT INTO "+it.staged.SQL()+" ("+columns+") SELECT "+columns+" FROM "+carrier.SQL()+inOrder); err != nil {
		return err
	}
	return r.Exec(ctx, "DROP TABLE "+carrier.SQL()+" SYNC")
}
