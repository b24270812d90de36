package backup_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"instep/internal/clickhouse"

	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/restore"
)

// Each object's name comes before those of the objects that it needs.
var everyKind = []string{
	"CREATE TABLE $db.z_source (id UInt64, s String, PROJECTION by_s (SELECT * ORDER BY s), INDEX i s TYPE bloom_filter) ENGINE = MergeTree ORDER BY id COMMENT 'kept'",
	"CREATE TABLE $db.y_target (id UInt64) ENGINE = SummingMergeTree ORDER BY id",
	"CREATE DICTIONARY $db.x_dict (id UInt64, s String) PRIMARY KEY id SOURCE(CLICKHOUSE(DB '$db' TABLE 'z_source')) LAYOUT(DIRECT())",
	"CREATE MATERIALIZED VIEW $db.e_to TO $db.y_target AS SELECT id FROM $db.z_source",
	"CREATE MATERIALIZED VIEW $db.d_inner ENGINE = AggregatingMergeTree ORDER BY s AS SELECT s, sumSimpleState(id) AS total FROM $db.z_source GROUP BY s",
	"INSERT INTO $db.z_source VALUES (1, 'one'), (2, 'two')",
	"CREATE TABLE $db.c_default (id UInt64, s String DEFAULT dictGet('@db.x_dict', 's', id)) ENGINE = MergeTree ORDER BY id",
	"INSERT INTO $db.c_default (id) VALUES (2)",
	"CREATE MATERIALIZED VIEW $db.b_refreshed REFRESH EVERY 50 YEAR APPEND ENGINE = MergeTree ORDER BY id EMPTY AS SELECT id FROM $db.z_source",
	"SYSTEM REFRESH VIEW $db.b_refreshed", "SYSTEM WAIT VIEW $db.b_refreshed",
	"CREATE VIEW $db.b_view AS SELECT z_source.id, dictGet($db.x_dict, 's', z_source.id) AS s FROM $db.z_source JOIN $db.y_target USING id",
	"CREATE VIEW $db.a_view AS SELECT * FROM $db.b_view",
	"CREATE TABLE $db.a_merge (id UInt64) ENGINE = Merge('$db', '^y_')",
	"CREATE TABLE $db.a_null (id UInt64) ENGINE = Null",
}

var everyName = strings.Fields("z_source y_target x_dict e_to d_inner c_default b_refreshed b_view a_view a_merge a_null")

func (w *world) definitions(database string) string {
	return strings.ReplaceAll(w.sql("SELECT create_table_query FROM system.tables WHERE database = "+clickhouse.Literal(database)+" AND name NOT LIKE '.inner%' ORDER BY name"), database, "DB")
}

func TestEveryKindOfObject(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql(everyKind...)
	w.create("b")
	check := func() {
		t.Helper()
		w.warned()
		w.same(everyName...)
		if got, want := w.definitions(w.to), w.definitions(w.db); got != want {
			t.Fatalf("the definitions are\n%s\nand not\n%s", got, want)
		}
		w.expect("SELECT count() FROM system.tables WHERE database = '$to'", "13")
		w.expect("SELECT s FROM $to.z_source WHERE s = 'two' SETTINGS force_optimize_projection = 1", "two")
		// The views are fed by the restored table, once, and leave the original alone.
		w.sql("INSERT INTO $to.z_source VALUES (3, 'one')", "INSERT INTO $to.c_default (id) VALUES (3)")
		w.expect("SELECT (SELECT count() FROM $to.a_view), (SELECT sum(total) FROM $to.d_inner), (SELECT s FROM $to.c_default WHERE id = 3), (SELECT count() FROM $to.a_merge)", "3\t6\tone\t3")
		w.expect("SELECT (SELECT count() FROM $db.y_target), (SELECT sum(total) FROM $db.d_inner)", "2\t3")
		w.sql("SYSTEM REFRESH VIEW $to.b_refreshed", "SYSTEM WAIT VIEW $to.b_refreshed")
		w.expect("SELECT count() FROM $to.b_refreshed", "5")
		w.noLeftovers(w.to)
	}
	w.restore("b")
	check()
	w.fails(w.tryRestore("b", restore.Options{}), "already has tables $to.", "--replace")
	w.must(w.tryRestore("b", restore.Options{Replace: true}))
	check()

	// Views that are not restored go on reading and feeding the tables that are.
	w.must(w.tryRestore("b", restore.Options{Replace: true, Tables: []string{"?_source", "*.y_*"}}))
	w.sql("INSERT INTO $to.z_source VALUES (4, 'four')")
	w.expect("SELECT groupArray(id) FROM (SELECT id FROM $to.y_target ORDER BY id)", "[1,2,4]")
}

func TestOddNames(t *testing.T) {
	t.Parallel()
	w := newWorldIn(t, "o-d/d$ 'é`.\\")
	var names []string
	for _, name := range []string{"a-b", "../../up", "$x", "it's `quoted`\\", "line\nbreak", "ü.ß", "SELECT", "a%2Db"} {
		table := clickhouse.Ident(name)
		names = append(names, table)
		w.sql("CREATE TABLE $db."+table+" (k String, "+table+" String DEFAULT '\\xff\\'') ENGINE = MergeTree PARTITION BY k ORDER BY tuple() SETTINGS "+wide,
			"SYSTEM STOP MERGES $db."+table, "INSERT INTO $db."+table+" (k) VALUES ('a/b')")
		w.queue("ALTER TABLE $db." + table + " RENAME COLUMN " + table + " TO " + clickhouse.Ident(name+"2"))
	}
	w.sql("CREATE VIEW $db.`v-1` AS SELECT * FROM $db.`$x`")
	w.create("b")
	w.restore("b")
	w.sql("INSERT INTO $to.`a-b` (k) VALUES ('')", "INSERT INTO $db.`a-b` (k) VALUES ('')")
	w.same(append(names, "`v-1`")...)
}

func TestDisksAndOrderOfParts(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t (p UInt8, id UInt8, x UInt8) ENGINE = ReplacingMergeTree PARTITION BY p ORDER BY id SETTINGS storage_policy = 'tiered'", "SYSTEM STOP MERGES $db.t")
	for _, x := range strings.Fields("1 2 3 4 5 6 7 8 9 10 11") {
		w.sql("INSERT INTO $db.t VALUES (1, 1, " + x + ")")
	}
	w.sql("INSERT INTO $db.t VALUES (2, 2, 0)", "ALTER TABLE $db.t MOVE PARTITION 2 TO DISK 'cold'")
	w.queue("UPDATE x = x + 100 WHERE 1")
	w.create("b")
	w.restore("b")
	w.expect("SELECT p, x FROM $to.t FINAL ORDER BY p", "1\t111\n2\t100")
	w.expect("SELECT DISTINCT partition, disk_name FROM system.parts WHERE database = '$to' AND active ORDER BY ALL", "1\tdefault\n2\tcold")

	// A restored table can be frozen, and a part whose disk the server lacks goes to the first.
	w.db, w.to = w.to, w.to+"2"
	w.create("again")
	w.edit("again", func(m *manifest.Manifest) {
		for _, p := range manifest.Parts(m.Objects) {
			p.Disk = "gone"
		}
	})
	w.restore("again")
	w.expect("SELECT p, x FROM $to.t FINAL ORDER BY p", "1\t111\n2\t100")
}

func TestOtherEngines(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var names []string
	for _, engine := range []string{"Log", "TinyLog", "StripeLog", "Memory", "Join(ANY, LEFT, x)", "File(Native)"} {
		name, _, _ := strings.Cut(engine, "(")
		columns := " (x UInt64, `a b` Array(LowCardinality(Nullable(String)))) ENGINE = "
		if name == "Log" {
			columns = strings.Replace(columns, ") ENGINE", ", drawn UInt64 MATERIALIZED rand64(), twice UInt64 ALIAS x * 2) ENGINE", 1)
		}
		names = append(names, name, "empty_"+name)
		w.sql("CREATE TABLE $db."+name+columns+engine, "CREATE TABLE $db.empty_"+name+columns+engine, "INSERT INTO $db."+name+" VALUES (2, ['a', NULL]), (1, [])")
	}
	w.sql("CREATE MATERIALIZED VIEW $db.mv ENGINE = Memory AS SELECT x FROM $db.Log", "INSERT INTO $db.Log VALUES (0, [])")
	if w.create("b").Partial {
		t.Fatal("it is listed as partial")
	}
	check := func() {
		w.warned()
		w.same(append(names[:len(names)-1:len(names)-1], "mv")...) // an empty File cannot be read
		w.expect("SELECT x, drawn FROM $to.Log SETTINGS max_threads = 1", w.sql("SELECT x, drawn FROM $db.Log SETTINGS max_threads = 1"))
		if got, want := w.definitions(w.to), w.definitions(w.db); got != want {
			t.Fatalf("the definitions are\n%s\nand not\n%s", got, want)
		}
		w.sql("INSERT INTO $to.Log VALUES (7, [])", "INSERT INTO $to.empty_Log VALUES (7, [])")
		w.expect("SELECT sum(x), count() FROM $to.mv", "7\t2")
		w.noLeftovers(w.to)
	}
	w.restore("b")
	check()
	w.must(w.tryRestore("b", restore.Options{Replace: true}))
	check()
	if text, err := os.ReadFile(w.glob("backups/*")[0]); err != nil || !strings.HasPrefix(string(text), `{"format":2`) {
		t.Fatalf("the first release would restore the tables empty, or %v", err)
	}

	_, err := w.tryCreate("schema", create.Options{SchemaOnly: true, Tables: []string{"Log"}})
	w.must(err)
	w.must(w.tryRestore("schema", restore.Options{Replace: true}))
	w.warned("$to.Log stays as it is")
	w.expect("SELECT count() FROM $to.Log", "4")
}

// It runs alone, since it looks at every database.
func TestIntermediateTablesAreDropped(t *testing.T) {
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t ENGINE = Log AS SELECT 1 AS x", "CREATE DATABASE "+freezerPrefix+"abcdefgh23456777") // as a kill leaves it
	w.create("b")
	w.expect("SHOW DATABASES LIKE '"+freezerPrefix+"%'", "")
	w.unfrozen()
}

func TestWhatCannotBeSaved(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t ENGINE = MergeTree ORDER BY x AS SELECT 1 AS x", "CREATE TABLE $db.`a,\"set'` ENGINE = Set AS SELECT 1 AS x",
		"CREATE DICTIONARY $db.d (x UInt64) PRIMARY KEY x SOURCE(CLICKHOUSE(DB '$db' TABLE 't' USER 'guarded' PASSWORD 's3cret')) LAYOUT(FLAT()) LIFETIME(0)",
		"CREATE TABLE $db.aside (x UInt8) ENGINE = MergeTree ORDER BY x", "DETACH TABLE $db.aside")
	_, err := w.tryCreate("b", create.Options{})
	w.fails(err, "the rows of the engine Set cannot be saved")
	rest := create.Options{Tables: []string{w.advised(err, `--tables '([^']*)'`)}}
	_, err = w.tryCreate("b", rest)
	w.fails(err, "$db.aside, since it is detached")
	_, failure := w.tryCreate("without", create.Options{Tables: append(rest.Tables, w.advised(err, `--tables '([^']*)'`))})
	w.must(failure)
	w.sql(w.advised(err, `run (ATTACH .*), or`))
	_, err = w.tryCreate("schema", create.Options{SchemaOnly: true})
	w.must(err)
	w.warnings = nil

	created, err := w.tryCreate("b", rest)
	w.must(err)
	if !created.Partial {
		t.Fatal("it is listed as whole")
	}
	w.warned("$db.d has a password")
	if text, err := os.ReadFile(w.glob("backups/b~*")[0]); err != nil || strings.Contains(string(text), "s3cret") {
		t.Fatalf("the manifest has the password, or %v", err)
	}
	w.restore("b")
	w.warned("$db.d has a password")
	w.must(w.tryRestore("b", restore.Options{Replace: true, Into: w.db}))
	w.warned("$db.d stays as it is")
	w.expect("SELECT * FROM $db.d", "1")
}

func TestSecretsThatTheServerShows(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	address := "http://" + server.HTTPAddr + "/p"
	w.sql("CREATE TABLE $db.a (x UInt8) ENGINE = URL('"+address+"?token=s3cret&page=2', CSV)",
		"CREATE VIEW $db.b (x UInt8) AS SELECT x FROM url('"+address+"?password=s3cret', CSV, 'x UInt8')",
		"CREATE DICTIONARY $db.c (x UInt64) PRIMARY KEY x SOURCE(HTTP(url 'http://u:s3cret@"+server.HTTPAddr+"' format 'CSV')) LAYOUT(DIRECT())",
		"CREATE DICTIONARY $db.d (x UInt64) PRIMARY KEY x SOURCE(HTTP(url '"+address+"' format 'CSV' headers(header(name 'API-KEY' value 's3cret')))) LAYOUT(DIRECT())",
		"CREATE DICTIONARY $db.e (x UInt64) PRIMARY KEY x SOURCE(ODBC(table 't' connection_string 'DSN=d;PWD={a;s3cret}')) LAYOUT(DIRECT())",
		"CREATE TABLE $db.plain (link String DEFAULT 'http://h/?token=none', depth UInt64 DEFAULT length(URLHierarchy('http://h/?key=none'))) ENGINE = MergeTree ORDER BY link")
	w.create("b")
	w.warned("$db.a has a password", "$db.b has a password", "$db.c has a password", "$db.d has a password", "$db.e has a password")
	if text, err := os.ReadFile(w.glob("backups/*")[0]); err != nil || strings.Contains(string(text), "s3cret") {
		t.Fatalf("the manifest has a password, or %v:\n%s", err, text)
	}
	w.restore("b")
	w.expect("SELECT engine_full FROM system.tables WHERE database = '$to' AND name = 'a' FORMAT TSVRaw", "URL('"+address+"?token=[HIDDEN]&page=2', 'CSV')")
	w.expect("SELECT countIf(default_expression LIKE '%=none%') FROM system.columns WHERE database = '$to'", "2")
}

func TestRestrictedAccount(t *testing.T) {
	t.Parallel()
	part, all := newWorldIn(t, "part_seen"), newWorldIn(t, "all_seen")
	save := func(w *world, tables ...string) error {
		address, err := clickhouse.ParseAddress("clickhouse://limited@" + server.Addr + "/" + w.db)
		w.must(err)
		_, err = create.Run(t.Context(), w.store, host.Server{Address: address}, "b", create.Options{Transfer: w.options(), Tables: tables})
		return err
	}
	for _, w := range []*world{part, all} {
		w.sixRows("t", compact)
		w.sql("CREATE TABLE $db.u ENGINE = Log AS SELECT 1 AS x")
	}
	all.must(save(all))
	all.restore("b")
	all.same("t", "u")

	part.create("whole")
	part.fails(save(part), "may not see every table", "GRANT SHOW TABLES ON `part_seen`.*", "--tables")
	part.must(save(part, "*"))
	part.prunes(1, "")
}

func TestPartialBackups(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, table := range []string{"t", "T", "t_tmp"} {
		w.sixRows(table, compact+patchable)
	}
	w.sql("UPDATE $db.t SET x = id WHERE 1", "CREATE TABLE $db.days (d Date) ENGINE = MergeTree PARTITION BY d ORDER BY d", "INSERT INTO $db.days VALUES ('2026-01-01'), ('2026-01-02')")
	_, err := w.tryCreate("some", create.Options{Tables: []string{"t*", "!*_tmp", w.db + ".days"}, Partitions: []string{"2", "2026-01-02", "2026-1-1"}})
	w.must(err)
	w.warned("--partitions 2026-1-1 matches no partition")
	w.restore("some")
	w.expect("SHOW TABLES FROM $to", "days\nt")
	w.expect("SELECT groupArray(x), (SELECT groupArray(d) FROM $to.days) FROM $to.t FORMAT TSVRaw", "[1,4]\t['2026-01-02']")
	w.must(w.tryRestore("some", restore.Options{Replace: true}))
	w.fails(w.tryRestore("some", restore.Options{Replace: true, Into: w.db, Tables: []string{"t"}}), "replacing $db.t would lose its partitions 1, 3")

	created, err := w.tryCreate("schema", create.Options{SchemaOnly: true})
	w.must(err)
	if created.Parts != 0 || created.Tables != 4 || !created.Partial {
		t.Fatalf("got %+v", created)
	}
	w.fails(w.tryRestore("schema", restore.Options{Replace: true}), "made with --schema-only")
	w.must(w.tryRestore("schema", restore.Options{Tables: []string{"T"}}))
	w.expect("SELECT count() FROM $to.T", "0")

	_, err = w.tryCreate("none", create.Options{Tables: []string{"t", "typo"}})
	w.fails(err, "--tables typo matches no table")
	_, err = w.tryCreate("none", create.Options{Partitions: []string{"9"}})
	w.fails(err, "--partitions matches no partition")
	_, err = w.tryCreate("some", create.Options{})
	w.fails(err, "backup some already exists")
}

func TestColumnTypes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", wide)
	w.sql("SYSTEM START MERGES $db.t", "ALTER TABLE $db.t DETACH PARTITION 2", "ALTER TABLE $db.t MODIFY COLUMN x String", "ALTER TABLE $db.t ATTACH PARTITION 2", "SYSTEM STOP MERGES $db.t")
	w.queue("UPDATE s = 'no reason' WHERE 1")
	_, err := w.tryCreate("b", create.Options{})
	w.fails(err, "$db.t", "column x is String in the table and UInt64 in part 2_5_5_0", "--skip-check-parts-columns")
	_, err = w.tryCreate("b", create.Options{SkipColumnCheck: true})
	w.must(err)
	w.restore("b")
	w.finishMutations("t")
	w.same("t")

	w.sql("CREATE TABLE $db.harmless (e Enum('a' = 1), d DateTime('UTC'), n UInt8, j JSON, l String, gone UInt8) ENGINE = MergeTree ORDER BY tuple()",
		`INSERT INTO $db.harmless VALUES ('a', 0, 1, '{"k": 1}', 'l', 1)`, "ALTER TABLE $db.harmless DETACH PARTITION ALL",
		"ALTER TABLE $db.harmless MODIFY COLUMN e Enum('a' = 1, 'b' = 2), MODIFY COLUMN d DateTime('Asia/Tokyo'), MODIFY COLUMN n Nullable(UInt8), "+
			"MODIFY COLUMN j JSON(max_dynamic_paths = 8), MODIFY COLUMN l LowCardinality(String), DROP COLUMN gone", "ALTER TABLE $db.harmless ATTACH PARTITION ID 'all'")
	_, err = w.tryCreate("harmless", create.Options{Tables: []string{"harmless"}})
	w.must(err)
	w.restore("harmless")
	w.expect("SELECT * FROM $to.harmless", w.sql("SELECT * FROM $db.harmless"))
}

func TestServersFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	elsewhere := w.at(w.db)
	elsewhere.DataPaths = []string{t.TempDir()}
	_, err := create.Run(t.Context(), w.store, elsewhere, "b", create.Options{Transfer: w.options()})
	w.fails(err, "are not on this host", "--data-path")
	_, err = restore.Run(t.Context(), w.store, elsewhere, "b", restore.Options{Transfer: w.options()})
	w.fails(err, "are not on this host")

	// A folder that looks like a server's is found out by the first part.
	w.must(os.Mkdir(filepath.Join(elsewhere.DataPaths[0], "metadata"), 0o700))
	_, err = create.Run(t.Context(), w.store, elsewhere, "b", create.Options{Transfer: w.options()})
	w.fails(err, "are not on this host")

	mount := filepath.Join(t.TempDir(), "mount")
	w.must(os.Symlink(server.Dir(), mount))
	for name, paths := range map[string][]string{"bare": {mount + "/data"}, "paired": {server.Dir() + "=" + mount, "cold=" + mount + "/cold"}} {
		elsewhere.DataPaths = paths
		_, err = create.Run(t.Context(), w.store, elsewhere, name, create.Options{Transfer: w.options()})
		w.must(err)
		_, err = restore.Run(t.Context(), w.store, elsewhere, name, restore.Options{Transfer: w.options(), Into: w.to, Replace: true})
		w.must(err)
		w.same("t")
	}
}

// It runs alone, since it gives the server's folder another owner.
func TestOwnerOfRestoredFiles(t *testing.T) {
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t (id UInt8, x UInt8, PROJECTION p (SELECT * ORDER BY x)) ENGINE = MergeTree ORDER BY id", "INSERT INTO $db.t VALUES (1, 1)")
	w.create("b")
	want := os.Geteuid()
	if metadata := filepath.Join(server.Dir(), "data", "metadata"); want == 0 {
		want = 4242
		w.must(os.Chown(metadata, want, want))
		defer func() { w.must(os.Chown(metadata, 0, 0)) }()
	}
	w.restore("b")
	files := 0
	w.must(filepath.Walk(w.sql("SELECT path FROM system.parts WHERE database = '$to'"), func(path string, info fs.FileInfo, err error) error {
		files++
		if err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != want {
			t.Errorf("%s does not belong to user %d", path, want)
		}
		return err
	}))
	if files < 10 {
		t.Fatalf("the part has only %d files", files)
	}
}

// It runs alone, since it takes every database.
func TestWholeServer(t *testing.T) {
	w := newWorld(t)
	w.sixRows("t", compact)
	w.sql("CREATE DATABASE $to COMMENT 'it''s'", "CREATE TABLE $to.t AS $db.t", "CREATE MATERIALIZED VIEW $db.feed TO $to.t AS SELECT * FROM $db.t")
	created, err := create.Run(t.Context(), w.store, w.at(""), "b", create.Options{Transfer: w.options()})
	w.must(err)
	if strings.Join(created.Databases, " ") != w.plain("$db $to default") {
		t.Fatalf("got the databases %q", created.Databases)
	}
	w.unfrozen()
	w.fails(w.tryRestore("b", restore.Options{Into: "one"}), "--into takes one database")
	_, err = restore.Run(t.Context(), w.store, w.at("other"), "b", restore.Options{Transfer: w.options()})
	w.fails(err, "the URL names the database other")
	w.sql("DROP DATABASE $db", "DROP DATABASE $to")
	_, err = restore.Run(t.Context(), w.store, w.at(""), "b", restore.Options{Transfer: w.options()})
	w.must(err)
	w.sql("INSERT INTO $db.t VALUES (1, 9, 9, '')")
	w.expect("SELECT (SELECT count() FROM $db.t), (SELECT count() FROM $to.t), comment FROM system.databases WHERE name = '$to' FORMAT TSVRaw", "7\t1\tit's")
}

func TestRestoreBesideTheOriginal(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	other.sql("CREATE TABLE $db.totals (id UInt8) ENGINE = MergeTree ORDER BY id")
	w.sql("CREATE TABLE $db.queue (id UInt8) ENGINE = Null", "CREATE TABLE $db.t (id UInt8) ENGINE = MergeTree ORDER BY id",
		"CREATE MATERIALIZED VIEW $db.feed TO $db.t AS SELECT * FROM $db.queue", "CREATE MATERIALIZED VIEW $db.kept ENGINE = MergeTree ORDER BY id AS SELECT * FROM $db.queue",
		"CREATE MATERIALIZED VIEW $db.outward TO "+other.db+".totals AS SELECT * FROM $db.t", "INSERT INTO $db.queue VALUES (1)")
	w.create("b")
	w.edit("b", func(m *manifest.Manifest) { m.Objects[3].Engine = "Kafka" }) // there is no broker to read
	w.restore("b")
	w.warned("$db.feed is left out of $to, since it would share the messages of $db.queue", "$db.kept becomes a plain table", "$db.outward is left out of $to, since it would write to "+other.db)
	w.sql("INSERT INTO $to.queue VALUES (2)")
	w.same("t", "kept")
	w.sql("INSERT INTO $to.t VALUES (3)")
	other.expect("SELECT * FROM $db.totals", "1")

	w.must(w.tryRestore("b", restore.Options{Into: w.db, Replace: true}))
	w.warned()
}

func TestReplacingViews(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t ENGINE = MergeTree ORDER BY id AS SELECT 1 AS id", "CREATE TABLE $db.latest AS $db.t",
		"CREATE MATERIALIZED VIEW $db.refresher REFRESH EVERY 50 YEAR TO $db.latest EMPTY AS SELECT * FROM $db.t")
	w.create("b")
	w.sql("DROP TABLE $db.t", "CREATE MATERIALIZED VIEW $db.t ENGINE = Memory AS SELECT * FROM $db.latest")
	w.must(w.tryRestore("b", restore.Options{Into: w.db, Replace: true}))
	w.sql("SYSTEM REFRESH VIEW $db.refresher", "SYSTEM WAIT VIEW $db.refresher")
	w.expect("SELECT * FROM $db.latest", "1")
	w.expect("SHOW TABLES FROM $db", "latest\nrefresher\nt")
}

func TestLazyTables(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("DROP DATABASE $db", "CREATE DATABASE $db ENGINE = Atomic SETTINGS lazy_load_tables = 1", "CREATE TABLE $db.t ENGINE = MergeTree ORDER BY x AS SELECT 1 AS x",
		"DETACH DATABASE $db SYNC", "ATTACH DATABASE $db")
	for range 2 { // before its first use, and after it
		_, err := w.tryCreate("b", create.Options{})
		w.fails(err, "$db.t, since its database has lazy_load_tables")
		w.expect("SELECT * FROM $db.t", "1")
	}
	w.sql("DETACH TABLE $db.t SYNC", "ATTACH TABLE $db.t")
	w.create("b")
	w.restore("b")
	w.same("t")
}
