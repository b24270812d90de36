package sink_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/postgres/sink"
	"instep/internal/replicate/contract"
)

// watched lets a reader look after every step that could change what it sees.
type watched struct {
	*sink.Sink
	look func()
}

func (w watched) Write(ctx context.Context, g *contract.Generation, b *change.Batch) error {
	defer w.look()
	return w.Sink.Write(ctx, g, b)
}

func (w watched) Commit(ctx context.Context, r contract.Records) error {
	defer w.look()
	return w.Sink.Commit(ctx, r)
}

func TestReaderSeesOnlyStatesThatTheSourceHad(t *testing.T) {
	p := newPipeline(t, `CREATE TABLE a (id int PRIMARY KEY, n int, doc text); ALTER TABLE a ALTER doc SET STORAGE EXTERNAL;
		INSERT INTO a SELECT i, 0, repeat('first', 1000) FROM generate_series(1, 3) i;
		CREATE TABLE b (n int); ALTER TABLE b REPLICA IDENTITY FULL; CREATE TABLE bulk (id int PRIMARY KEY, filler text)`)
	p.catchUp()
	const state = `SELECT (SELECT string_agg(left(a::text, 20), ',' ORDER BY id) FROM a), (SELECT string_agg(to_json(b)::text, ',' ORDER BY b::text) FROM b), (SELECT count(*) FROM bulk)`
	had := map[string]bool{p.source.sql(state): true}
	// Each schema change forces a commit in the copy.
	for _, transaction := range []string{
		"UPDATE a SET n = 1; INSERT INTO b VALUES (1); ALTER TABLE b ADD c int DEFAULT 5; INSERT INTO b VALUES (2, 2)",
		"UPDATE a SET doc = repeat('second', 1000) WHERE id = 1; UPDATE a SET n = 2; UPDATE a SET n = n + 1; ALTER TABLE b RENAME c TO d",
		"DELETE FROM a WHERE id = 2; INSERT INTO bulk SELECT i, repeat('x', 1000) FROM generate_series(1, 18000) i; UPDATE a SET n = 4; ALTER TABLE b DROP d",
		"TRUNCATE b; UPDATE a SET doc = repeat('third', 1000); INSERT INTO b VALUES (9)",
	} {
		p.source.sql(transaction)
		had[p.source.sql(state)] = true
	}
	seen := make(chan string, 1000)
	p.wrap = func(s *sink.Sink) contract.Sink {
		return watched{s, func() {
			text, err := p.copy.query(state)
			if err != nil {
				text = err.Error()
			}
			seen <- text
		}}
	}
	p.catchUp()
	close(seen)
	distinct := map[string]bool{}
	for text := range seen {
		distinct[text] = true
		if !had[text] {
			t.Fatalf("a reader saw %s\nand the source had %v", text, had)
		}
	}
	if len(distinct) != len(had) {
		t.Fatalf("a reader saw only %v\nof %v", distinct, had)
	}
	p.verifies()
}

func TestFailedTableKeepsItsLastCompleteState(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1, 1)")
	p.catchUp()
	p.copy.sql("ALTER TABLE t ADD CONSTRAINT small CHECK (n < 10)")
	p.source.sql("UPDATE t SET n = 2; ALTER TABLE t ADD c int; INSERT INTO t VALUES (2, 20); INSERT INTO u VALUES (1, 1)")
	p.fails("public.t", `"small"`)
	p.copy.expect("TABLE t", "1 1")
	p.same("TABLE u")

	p.copy.sql("ALTER TABLE t DROP CONSTRAINT small")
	p.catchUp()
	p.same("TABLE t ORDER BY id")
	p.copy.expect("SELECT count(*) FROM pg_tables WHERE schemaname LIKE 'instep%'", "4")
}

func TestSchemaChangeWaitsForAReaderWithoutHoldingUpOthers(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	p.catchUp()
	reader, err := p.copy.connect(t.Context())
	must(t, err)
	_, err = reader.Exec(t.Context(), "BEGIN; TABLE t")
	must(t, err)
	p.resync("t") // which locks no reader out

	p.source.sql("ALTER TABLE t ADD c int DEFAULT 2")
	done := make(chan error, 1)
	go func() { done <- p.ends().Run(t.Context(), p.options()) }()
	for p.copy.sql("SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted") == "0" && len(done) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	p.copy.expect("SET lock_timeout = '5s'; TABLE t", "1")
	must(t, reader.Close(t.Context()))
	must(t, <-done)
	p.same("TABLE t")
	if strings.Contains(p.told, "loading") {
		t.Fatal(p.told)
	}
}
