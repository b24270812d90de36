package create

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
)

// Only a MergeTree can be frozen. So the rows of another engine are copied into an intermediate one, whose
// parts are saved. A restore builds that table from those, and inserts its rows into the real one.

// copyableEngines are the engines that keep their rows on this server, and can be read and written whole.
var copyableEngines = []string{"Log", "TinyLog", "StripeLog", "Memory", "Join", "File", "EmbeddedRocksDB"}

// freezeIntermediate saves the rows of a table that is no MergeTree. An empty one needs no intermediate table.
func (f *freezer) freezeIntermediate(ctx context.Context, table *manifest.Object) error {
	rows, err := f.host.DB.Strings(ctx, "SELECT toString(ifNull(total_rows = 0, 0)) FROM system.tables WHERE "+
		table.FullName().WhereTable())
	switch {
	case err != nil:
		return err
	case len(rows) == 0: // it has gone, as the next listing finds
		return nil
	case rows[0][0] == "1":
		table.Unsaved = ""
		return nil
	case !slices.Contains(copyableEngines, table.Engine):
		return fmt.Errorf("the rows of the engine %s cannot be saved", table.Engine)
	}
	intermediate := clickhouse.Name{Database: f.name, Table: fmt.Sprint("carrier_", f.freezes.Add(1))}
	columns, err := f.host.StoredColumns(ctx, table.FullName())
	if err != nil {
		return err
	}
	f.hasDatabase.Store(true)
	if err := f.host.DB.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+f.name); err != nil {
		return err
	}
	selectAll := "SELECT " + columns + " FROM " + table.FullName().SQL()
	if err := f.host.DB.Exec(ctx, "CREATE TABLE "+intermediate.SQL()+" ENGINE = MergeTree ORDER BY tuple() EMPTY AS "+selectAll); err != nil {
		return err
	}
	if err := f.host.DB.Exec(ctx, "INSERT INTO "+intermediate.SQL()+" "+selectAll+host.InOrder); err != nil {
		return err
	}
	made, err := f.host.ObjectsWhere(ctx, intermediate.WhereTable())
	if err != nil {
		return err
	}
	if len(made) == 0 {
		return errors.New(intermediate.String() + " was dropped by someone else")
	}
	table.Parts, err = f.freeze(ctx, intermediate, nil)
	if err != nil {
		return err
	}
	table.Intermediate = made[0].Definition
	table.Unsaved = ""
	return f.host.DB.Exec(ctx, "DROP TABLE "+intermediate.SQL()+" SYNC")
}
