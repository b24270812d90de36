package source

import (
	"encoding/json"
	"testing"

	"instep/internal/replicate/contract"
)

// TestMisleadingStatements runs statements that do not do to the table t what they seem to.
// The stream must end with its rows, or else say that they must be read again.
func TestMisleadingStatements(t *testing.T) {
	const (
		asStatement = "SET binlog_format = STATEMENT; "
		other       = "CREATE TABLE u (v int); INSERT INTO u VALUES (1); "
		trigger     = other + "CREATE TRIGGER counting AFTER UPDATE ON u FOR EACH ROW UPDATE t SET v = v + 1; "
	)
	for name, c := range map[string]struct {
		only, sql string
		inPlace   bool
	}{
		"temporary_namesake": {sql: asStatement + "CREATE TEMPORARY TABLE t (x int); TRUNCATE t; DROP TEMPORARY TABLE t"},
		"real_truncate":      {sql: asStatement + "TRUNCATE t", inPlace: true},
		"analyzed_update":    {sql: asStatement + "ANALYZE UPDATE t SET v = 7", only: "mariadb"},
		"analyzed_table":     {sql: "ANALYZE TABLE t", inPlace: true},
		"trigger_is_gone":    {sql: trigger + asStatement + "UPDATE u SET v = 2; DROP TRIGGER counting"},
		"view_is_gone":       {sql: "CREATE VIEW w AS SELECT * FROM t; " + asStatement + "UPDATE w SET v = 2; FLUSH BINARY LOGS; DROP VIEW w"},
		"other_table":        {sql: other + asStatement + "UPDATE u SET v = 2; UPDATE u SET v = 3", inPlace: true},
		"padded_chars":       {sql: "SET sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'; ALTER TABLE t MODIFY c varchar(9)"},
		"clamped_default":    {sql: "SET sql_mode = ''; ALTER TABLE t ADD n tinyint DEFAULT (300)", only: "mysql"},
		"introducer":         {sql: "SET NAMES latin1; ALTER TABLE t ADD s varchar(9) CHARSET utf8mb4 DEFAULT _utf8mb4'é'"},
		"narrow_connection":  {sql: "SET character_set_connection = latin1; ALTER TABLE t ADD s varchar(9) CHARSET utf8mb4 DEFAULT 'ж'"},
		"latin1_client":      {sql: "SET NAMES latin1; ALTER TABLE t ADD s varchar(9) CHARSET utf8mb4 DEFAULT 'é'", inPlace: true},
	} {
		for kind, server := range servers {
			if c.only != "" && c.only != kind {
				continue
			}
			t.Run(name+"/"+kind, func(t *testing.T) {
				m := newMirror(t, server, name, "CREATE TABLE t (id int PRIMARY KEY, v int, c char(5))")
				m.must(m.follow(contract.Resume{}))
				m.catchUp()
				m.stale = ""
				m.exec("INSERT INTO t VALUES (1, 1, 'a'); " + c.sql + "; SET NAMES utf8mb4, binlog_format = ROW, sql_mode = DEFAULT")
				m.catchUp()
				if m.stale == "" || c.inPlace {
					m.compare(c.sql)
				}
			})
		}
	}
}

// TestBinaryInJSON has a value that the server prints over several lines, as no parser takes it.
func TestBinaryInJSON(t *testing.T) {
	m := newMirror(t, servers["mysql"], "blobs", "CREATE TABLE t (id int PRIMARY KEY, j json)")
	m.must(m.follow(contract.Resume{}))
	m.catchUp()
	m.stale = ""
	m.exec("INSERT INTO t VALUES (1, JSON_ARRAY(CAST(REPEAT('x', 200) AS BINARY), 'a\\nb'))")
	m.catchUp()
	m.compare("the insert")
	if !json.Valid([]byte(m.rows["1"][2])) {
		t.Errorf("%q is no JSON", m.rows["1"][2])
	}
}
