package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"instep/internal/clickhouse"
)

// What a backup and a restore need to know of a copy.
//
// A state is safe beside rows that are at least as new, since a replay is harmless, and never beside
// older ones. So a backup takes the state first. A restore puts it in place first, under an epoch that
// stops any writer, and with a record that keeps new ones away until the tables are in place too.

// restoreKey is the record that a restore holds.
const restoreKey = "restore"

// Made reports whether a table or a view, with its comment, is part of a copy.
func Made(name, comment string) bool {
	var l label
	return name == StateTable || json.Unmarshal([]byte(comment), &l) == nil && l.Owner != ""
}

// Generations returns a text that changes whenever one of the database's copies begins a load or
// follows a TRUNCATE. A log does either without any DDL.
func Generations(ctx context.Context, db *clickhouse.DB, database string) (string, error) {
	rows, err := db.Strings(ctx, "SELECT copy, key, JSONExtractString(value, 'live', 'id') FROM "+
		clickhouse.Name{Database: database, Table: StateTable}.SQL()+
		" FINAL WHERE startsWith(key, 'table:') OR key = "+clickhouse.Literal(restoreKey)+" AND value != '' ORDER BY copy, key")
	if slices.ContainsFunc(rows, func(row []string) bool { return row[1] == restoreKey }) {
		return "", fmt.Errorf("a restore of %s is unfinished, so its state does not match its rows", database)
	}
	return fmt.Sprint(rows), err
}

// Suspend readies a restored state to take the place of the one in a database, if that has any.
func Suspend(ctx context.Context, db *clickhouse.DB, restored clickhouse.Name, database string, replaces bool) error {
	versions := "SELECT version FROM " + restored.SQL()
	if replaces {
		versions += " UNION ALL SELECT version FROM " + clickhouse.Name{Database: database, Table: StateTable}.SQL()
	}
	// The writer may claim the copy a few more times before the state is exchanged.
	const margin = 16
	rows, err := db.Strings(ctx, fmt.Sprintf("SELECT toString(bitShiftRight(max(version), %d) + %d) FROM (%s)", epochShift, margin, versions))
	if err != nil {
		return err
	}
	epoch, err := strconv.ParseUint(rows[0][0], 10, 32)
	if err != nil {
		return fmt.Errorf("%s.%s is damaged: it has no epoch left", database, StateTable)
	}
	return db.Exec(ctx, fmt.Sprintf("INSERT INTO %[1]s (copy, key, value, version) SELECT copy, key, value, %[2]d FROM ("+
		"SELECT copy, key, value FROM %[1]s FINAL WHERE version > 0 AND key != %[4]s AND "+
		"(copy, bitShiftRight(version, %[3]d)) IN (SELECT copy, bitShiftRight(max(version), %[3]d) FROM %[1]s GROUP BY copy) "+
		"UNION ALL SELECT DISTINCT copy, %[4]s, 'unfinished' FROM %[1]s)",
		restored.SQL(), epoch<<epochShift, epochShift, clickhouse.Literal(restoreKey)))
}

// Resume lets a database's copies be run again.
func Resume(ctx context.Context, db *clickhouse.DB, database string) error {
	return db.Exec(ctx, fmt.Sprintf("INSERT INTO %[1]s (copy, key, value, version) "+
		"SELECT copy, key, '', version + 1 FROM %[1]s FINAL WHERE key = %[2]s AND value != ''",
		clickhouse.Name{Database: database, Table: StateTable}.SQL(), clickhouse.Literal(restoreKey)))
}
