package sink_test

import "testing"

func TestBuiltInTypesAreTheSourcesOwn(t *testing.T) {
	p := newPipeline(t, `CREATE TABLE t (id int, code char(3), n numeric, small numeric(5, 4), j jsonb, raw json, span interval day to second(2), at timetz, address inet, bits varbit(5),
			cash money, shape box[], grid int[][], days daterange, words tsvector, o oid, forever timestamptz, PRIMARY KEY (code, id));
		INSERT INTO t VALUES (1, 'a', 1.50, -0.0012, '{"a": [1.0]}', E'{ "a":\t1 }', '1 day -2 s', '01:02+03', '::1', '101', 1.5, '{(1,1),(0,0);(2,2),(0,0)}', '{{1,2},{3,4}}',
			'[2020-01-01,)', 'a:1 b', 4294967295, 'infinity');
		CREATE TABLE bag AS TABLE t; ALTER TABLE bag REPLICA IDENTITY FULL`)
	p.mask.Text = []string{"*.*.forever", "*.bag.grid"}
	p.catchUp()
	p.follows("INSERT INTO bag TABLE t; UPDATE t SET id = 2, n = 'NaN'; INSERT INTO bag TABLE t; DELETE FROM bag WHERE ctid = '(0,1)'", false)
	for _, table := range []string{"t", "bag"} {
		p.same(definition(table))
		p.same("TABLE " + table + " ORDER BY id")
	}
	p.verifies()
}

func TestTypesThatTheCopyLacks(t *testing.T) {
	const types = "CREATE EXTENSION citext; CREATE TYPE pair AS (x int, y text); "
	p := newPipeline(t, types+`CREATE SCHEMA kinds; CREATE TYPE kinds."Mood" AS ENUM ('up', 'it''s'); CREATE DOMAIN price AS numeric(6, 2) NOT NULL; CREATE DOMAIN moods AS kinds."Mood"[];
		CREATE TABLE t (name citext PRIMARY KEY, m kinds."Mood", ms moods, cost price, p pair, ps pair[], class regclass);
		INSERT INTO t VALUES ('Ann', 'up', '{it''s}', 1.5, (1, 'a b'), ARRAY[(1, '"')::pair], 't')`)
	const spelled = "SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped"
	p.catchUp()
	p.copy.expect(spelled, `text, kinds."Mood", kinds."Mood"[], numeric(6,2), text, text[], text`)
	p.source.sql(`ALTER TYPE kinds."Mood" ADD VALUE 'down' BEFORE 'up'`)
	p.follows("UPDATE t SET m = 'down'", false)
	p.same(`SELECT enum_range(NULL::kinds."Mood")`)
	p.verifies()

	p.copy.sql(types)
	p.resync("t")
	p.copy.expect(spelled, `citext, kinds."Mood", kinds."Mood"[], numeric(6,2), pair, pair[], text`)
	p.follows("UPDATE t SET name = 'ANN'", false)
	p.copy.expect("SELECT name, (p).y FROM t", "ANN a b")
	p.follows(`ALTER TYPE kinds."Mood" RENAME VALUE 'down' TO 'low'`, true)
	p.verifies()
}
