package sink_test

import (
	"strings"
	"testing"

	"instep/internal/replicate/typing"
)

const oddValues = `'NaN', 'infinity', '-infinity', '0044-03-15 12:00+00 BC', '{{1,2},{3,4}}', '[0:1]={NaN,1.50}', '24:00', '{{up},{NULL}}', 1.500`

func TestEveryValueOfTheSourceIsCopied(t *testing.T) {
	p := newPipeline(t, `CREATE TYPE mood AS ENUM ('up'); CREATE DOMAIN day AS date;
		CREATE TABLE t (id day PRIMARY KEY, n numeric(5, 2), d date, at timestamp(3), tz timestamptz, grid int[], list numeric[], tod time, moods mood[], free numeric);
		CREATE TABLE bag (LIKE t); ALTER TABLE bag REPLICA IDENTITY FULL;
		INSERT INTO t (id, n, grid) VALUES ('2020-01-01', 1.5, '{1}')`)
	same := func() {
		t.Helper()
		p.same("TABLE t ORDER BY id")
		p.same("TABLE bag ORDER BY id")
	}
	// A copy that an earlier release has made goes on without a load.
	p.typing = typing.Rules{}
	p.catchUp()
	p.typing = typing.Rules{Verbatim: true}
	p.source.sql(`INSERT INTO t VALUES ('infinity', ` + oddValues + `), ('0001-01-01 BC', ` + oddValues + `);
		INSERT INTO t (id, d, at) VALUES ('10000-01-01', '5874897-12-31', '294276-12-31 23:59:59'); INSERT INTO bag TABLE t;
		UPDATE t SET id = '-infinity' WHERE id = 'infinity'; DELETE FROM bag WHERE id = 'infinity'`)
	p.source.sql(`ALTER TABLE t ALTER n TYPE numeric(9, 3), ALTER at TYPE timestamp(6), ALTER grid TYPE bigint[];
		ALTER TABLE t ADD since date DEFAULT '2020-02-29', ADD tags text[] DEFAULT '{"a b",NULL}', ADD exact numeric DEFAULT 1.10`)
	p.catchUp()
	if strings.Contains(p.told, "loading") {
		t.Errorf("a table was loaded again:\n%s", p.told)
	}
	same()

	p.source.sql(`ALTER TABLE t ADD until timestamptz DEFAULT 'infinity'`)
	p.resync("*")
	same()
	p.verifies()
}
