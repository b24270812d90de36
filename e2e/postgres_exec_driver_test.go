package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// likeNativeDriver takes the part of exec's child, which only passes its URL on and waits. It needs the large table t.
func (s *applyScenario) likeNativeDriver([]string) error {
	const child = `echo "url $DATABASE_URL" && until [ -e done ]; do sleep 0.1; done`
	if err := s.startExec([]string{"exec", s.ts.Getenv("OWNER"), "--json", "--", "sh", "-c", child}); err != nil {
		return err
	}
	p := s.background
	if err := eventually("the URL", func() (bool, error) { return strings.HasSuffix(p.stdout.String(), "\n"), nil }); err != nil {
		return err
	}
	proxied := strings.Fields(p.stdout.String())[1]
	modes := []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol}
	for i, mode := range modes {
		got, err := migrateWithDriver(s.ctx, proxied, mode, i)
		if err != nil {
			return fmt.Errorf("%s: %w:\n%s", mode, err, p)
		}
		want, err := migrateWithDriver(s.ctx, s.ts.Getenv("OWNER")+"_twin", mode, i)
		if err != nil {
			return err
		}
		if err := compareDumps(mode.String(), got, "the twin's", want); err != nil {
			return err
		}
	}
	if err := os.WriteFile(s.ts.MkAbs("done"), nil, 0o600); err != nil {
		return err
	}
	if err := s.expect(p, "0"); err != nil {
		return err
	}
	return s.unchanged()
}

// transcript is what a connection has been told.
type transcript struct {
	ctx  context.Context
	conn *pgx.Conn
	text strings.Builder
}

func (t *transcript) query(sql string, args ...any) {
	rows, _ := t.conn.Query(t.ctx, sql, args...) // Err has the error
	for rows.Next() {
		values, err := rows.Values()
		fmt.Fprintln(&t.text, values, err)
	}
	t.note(sql+": "+rows.CommandTag().String(), rows.Err())
}

func (t *transcript) note(what string, err error) {
	if e, fromServer := errors.AsType[*pgconn.PgError](err); fromServer {
		err = errors.New(e.Code)
	}
	fmt.Fprintln(&t.text, what, err, string(t.conn.PgConn().TxStatus()))
}

func migrateWithDriver(ctx context.Context, url string, mode pgx.QueryExecMode, round int) (string, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return "", err
	}
	config.DefaultQueryExecMode = mode
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }() // the transcript is complete
	t := &transcript{ctx: ctx, conn: conn}
	notes, column := fmt.Sprint("notes", round), fmt.Sprint("c", round)
	at := time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)

	t.query("CREATE TABLE " + notes + " (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text UNIQUE, at timestamptz, raw bytea, tags int[])")
	insert := "INSERT INTO " + notes + " (body, at, raw, tags) VALUES ($1, $2, $3, $4) RETURNING id, body"
	t.query("BEGIN")
	t.query(insert, `it's a \ $1`, at, []byte{0, 255, '\\'}, []int32{1, 2})
	t.query("ALTER TABLE t ADD " + column + " int")
	t.query("UPDATE t SET "+column+" = v + $1 WHERE id > $2", 5, 0)
	t.query("ALTER TABLE t ALTER " + column + " SET NOT NULL")
	t.query(insert, nil, nil, nil, nil)
	t.query("SELECT attname::text, attnotnull FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > $2 ORDER BY attnum", "t", 0)
	t.query("SAVEPOINT s")
	t.query("SELECT 1 / $1::int FROM "+notes, 0)
	t.query("SELECT 1")
	t.query("ROLLBACK TO s")
	t.query("SELECT id, body, raw, tags FROM "+notes+" WHERE id < $1 ORDER BY id", 9)
	t.query("COMMIT")

	// A batch is one transaction.
	for _, last := range []string{"first", "second"} {
		batch := &pgx.Batch{}
		batch.Queue("INSERT INTO "+notes+" (body) VALUES ($1)", "first")
		batch.Queue("INSERT INTO "+notes+" (body) VALUES ($1)", last)
		t.note("a batch", conn.SendBatch(ctx, batch).Close())
	}
	copied, err := conn.CopyFrom(ctx, pgx.Identifier{notes}, []string{"body"}, pgx.CopyFromRows([][]any{{"copied"}, {nil}}))
	t.note(fmt.Sprint("copied ", copied), err)
	t.note("deallocated", conn.DeallocateAll(ctx))
	t.query("SELEC 1")
	t.query("")
	t.query("SET TimeZone = 'Asia/Tokyo'")
	t.note(conn.PgConn().ParameterStatus("TimeZone"), nil)
	t.cancel()
	t.query("DECLARE held CURSOR WITH HOLD FOR SELECT 1")
	if err := t.exchange(&pgproto3.Describe{ObjectType: 'P', Name: "held"}); err != nil { // as psycopg does
		return "", err
	}
	err = t.fetchInParts("SELECT id FROM " + notes + " ORDER BY id")
	return t.text.String(), err
}

func (t *transcript) cancel() {
	sleeping, stop := context.WithCancel(t.ctx)
	cancelled := make(chan struct{})
	go func() {
		defer close(cancelled)
		for sleeping.Err() == nil {
			_ = t.conn.PgConn().CancelRequest(t.ctx) // the sleep's error tells
			time.Sleep(50 * time.Millisecond)
		}
	}()
	_, err := t.conn.PgConn().Exec(t.ctx, "SELECT pg_sleep(100)").ReadAll()
	stop()
	<-cancelled
	t.note("cancelled", err)
}

// fetchInParts asks for four rows at a time, as JDBC and pg-cursor do.
func (t *transcript) fetchInParts(sql string) error {
	fetch := &pgproto3.Execute{Portal: "p", MaxRows: 4}
	return t.exchange(&pgproto3.Parse{Query: sql}, &pgproto3.Bind{DestinationPortal: "p"}, &pgproto3.Describe{ObjectType: 'P', Name: "p"}, fetch, fetch)
}

// exchange notes the kinds of the server's answers to some messages.
func (t *transcript) exchange(messages ...pgproto3.FrontendMessage) error {
	server := t.conn.PgConn().Frontend()
	for _, message := range messages {
		server.Send(message)
	}
	server.Send(&pgproto3.Sync{})
	if err := server.Flush(); err != nil {
		return err
	}
	for {
		message, err := server.Receive()
		if _, ends := message.(*pgproto3.ReadyForQuery); ends || err != nil {
			return err
		}
		fmt.Fprintf(&t.text, "%T\n", message)
	}
}
