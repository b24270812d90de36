package sink_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"instep/internal/check"
	"instep/internal/postgres"
	"instep/internal/postgres/sink"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/sinktest"
	"instep/internal/testdb"
)

var (
	server    *testdb.Postgres
	databases atomic.Int64
)

func TestMain(m *testing.M) {
	version := "18"
	if other := os.Getenv("INSTEP_TEST_POSTGRES_VERSION"); other != "" {
		version = other
	}
	var err error
	server, err = testdb.StartPostgres(context.Background(), version, testdb.HastyPostgres...)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer server.Close()
	m.Run()
}

// database is a new database on the server.
type database struct {
	t       *testing.T
	name    string
	address postgres.Address
}

func newDatabase(t *testing.T) *database {
	d := &database{t: t, name: fmt.Sprint("db", databases.Add(1))}
	_, err := server.DB.ExecContext(t.Context(), "CREATE DATABASE "+d.name+" STRATEGY file_copy")
	must(t, err)
	d.address, err = postgres.ParseAddress(server.URL(d.name))
	must(t, err)
	return d
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (d *database) connect(ctx context.Context) (*pgx.Conn, error) {
	return pgx.Connect(ctx, server.URL(d.name))
}

// Open implements sinktest.Copy.
func (d *database) Open(ctx context.Context) (contract.Sink, error) {
	return sink.Open(ctx, sink.Config{Address: d.address, Owner: "shop/reporting"})
}

func TestContract(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, func(t *testing.T) sinktest.Copy { return newDatabase(t) })
}

// as has the sink connect as a role.
func (d *database) as(role string) {
	var err error
	d.address, err = postgres.ParseAddress(strings.Replace(server.URL(d.name), "postgres@", role+":secret@", 1))
	must(d.t, err)
}

func (d *database) check() []check.Finding {
	s, err := sink.Open(d.t.Context(), sink.Config{Address: d.address, Owner: "shop/reporting"})
	must(d.t, err)
	defer s.Close()
	findings, err := s.Check(d.t.Context())
	must(d.t, err)
	return findings
}
