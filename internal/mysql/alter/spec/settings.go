package spec

import (
	"context"

	"instep/internal/mysql"
)

// Settings are those of the user's session that bear on a rebuild.
type Settings struct {
	SQLMode          string `json:"sql_mode"`
	TimeZone         string `json:"time_zone"`
	UTC              bool   `json:"utc"`
	ForeignKeyChecks bool   `json:"foreign_key_checks"`
	LogBin           bool   `json:"log_bin"`
	MariaDB          bool   `json:"mariadb,omitempty"`
}

// ReadSettings reads those of a session.
func ReadSettings(ctx context.Context, conn *mysql.Conn) (Settings, error) {
	row, err := mysql.QueryRow(ctx, conn, "SELECT @@sql_mode, @@time_zone, @@foreign_key_checks, @@sql_log_bin, "+
		"UNIX_TIMESTAMP('2020-01-01') = 1577836800 AND UNIX_TIMESTAMP('2020-07-01') = 1593561600, VERSION() LIKE '%MariaDB%' LIMIT 1")
	if err != nil {
		return Settings{}, err
	}
	return Settings{
		SQLMode:          row.Text(0),
		TimeZone:         row.Text(1),
		ForeignKeyChecks: row.Bool(2),
		LogBin:           row.Bool(3),
		UTC:              row.Bool(4),
		MariaDB:          row.Bool(5),
	}, nil
}
