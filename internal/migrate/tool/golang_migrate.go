package tool

import (
	"context"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"instep/internal/migrate/history"
)

// GolangMigrate has one row, with the highest version.
var GolangMigrate = &Tool{
	Name:    "golang-migrate",
	table:   "schema_migrations",
	columns: []string{"version", "dirty"},
	read:    readGolangMigrate,
	// A file that runs out of order leaves the version as it is.
	record: func(t *table, m history.Migration, _ time.Duration) string {
		return fmt.Sprintf("DELETE FROM %s WHERE version < %s; "+
			"INSERT INTO %[1]s (version, dirty) SELECT %[2]s, false FROM (SELECT count(*) AS n FROM %[1]s) later WHERE n = 0", t.quoted(), m.Version)
	},
	lock: lockGolangMigrate,
}

func readGolangMigrate(ctx context.Context, t *table, into *history.ToolHistory) error {
	into.OnlyHighest = true
	rows, err := t.rows(ctx, "version, dirty", "version")
	for _, row := range rows {
		if isTrue(row[1]) {
			return fmt.Errorf("golang-migrate has failed in version %s, or is still running it: %s is dirty\n"+
				"  finish that file by hand and run migrate force %[1]s, or undo it and force the version before", row[0], t.name)
		}
		if version, ok := history.ParseVersion(row[0]); ok {
			into.Entries[version] = history.ToolEntry{}
			into.Through = version
		}
	}
	return err
}

func lockGolangMigrate(t *table) *history.ToolLock {
	key := func(name string) int64 { return int64(crc32.ChecksumIEEE([]byte(name)) * 1486364155) }
	if !t.onPostgres() {
		return &history.ToolLock{Name: strconv.FormatInt(key(t.session.Database+":"+t.name.Table), 10)}
	}
	// Given a URL, it takes the path for the database's name. Given a connection, it asks the server.
	table := t.name.Schema + "\x00" + t.name.Table + "\x00"
	keys := []int64{key(table + "/" + t.session.Database), key(table + t.session.Database)}
	// The version -1 stands for none. Only the version that was marked is cleared again, since a later one is dirty in earnest.
	const bar = "UPDATE %s SET dirty = true; INSERT INTO %[1]s SELECT -1, true FROM %[1]s HAVING count(*) = 0; " +
		"PERFORM set_config('instep.barred', max(version)::text, false) FROM %[1]s"
	const unbar = "DELETE FROM %s WHERE version = -1; UPDATE %[1]s SET dirty = false WHERE version::text = current_setting('instep.barred', true)"
	return &history.ToolLock{Keys: keys, BarSQL: t.ifPresent(bar), UnbarSQL: t.ifPresent(unbar)}
}
