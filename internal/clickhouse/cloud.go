package clickhouse

import (
	"context"
	"errors"
)

// ErrCloud says that the server is one of ClickHouse Cloud's.
var ErrCloud = errors.New("this is ClickHouse Cloud, where one connection need not see what another has done, and instep relies on that")

// IsCloud reports whether the server is one of ClickHouse Cloud's.
func (db *DB) IsCloud(ctx context.Context) (bool, error) {
	rows, err := db.Strings(ctx, "SELECT name FROM system.settings WHERE name = 'cloud_mode' AND value = '1'")
	return len(rows) > 0, err
}
