package postgres_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/schema"
	"instep/internal/testdb"
)

var server *testdb.Postgres

func TestMain(m *testing.M) {
	// Every run draws the same values, unless -rapid.seed says otherwise.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "30", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	var err error
	server, err = testdb.StartPostgres(context.Background(), "18")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer server.Close()
	m.Run()
}

// session has the settings of the product's own.
type session struct{ conn *pgconn.PgConn }

func connect(t *testing.T) session {
	address, err := postgres.ParseAddress(server.URL("postgres"))
	if err != nil {
		t.Fatal(err)
	}
	pool, err := address.Pool(t.Context(), 1, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	conn, err := pool.Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Release)
	return session{conn.Conn().PgConn()}
}

// cast is a value as the server gives it.
type cast struct {
	printed, sent []byte
	logical       schema.Type
}

// cast has the server read a text as a type.
func (s session) cast(native, text string) (cast, error) {
	const sql = "SELECT v, v, coalesce(nullif(t.typelem, 0), t.oid), t.typcategory = 'A' FROM (SELECT $1::text::%s AS v) AS x, pg_type AS t WHERE t.oid = pg_typeof(v)"
	result := s.conn.ExecParams(context.Background(), fmt.Sprintf(sql, native), [][]byte{append([]byte{}, text...)}, nil, nil, []int16{0, 1, 0, 0}).Read()
	if result.Err != nil {
		return cast{}, result.Err
	}
	row := result.Rows[0]
	oid, array := result.FieldDescriptions[0].DataTypeOID, row[3][0] == 't'
	if array {
		if _, err := fmt.Sscan(string(row[2]), &oid); err != nil {
			return cast{}, err
		}
	}
	return cast{row[0], row[1], postgres.TypeOf(oid, result.FieldDescriptions[0].TypeModifier, array)}, nil
}
