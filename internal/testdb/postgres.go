package testdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// HastyPostgres are settings that trade durability against a power cut for speed. Tests use them.
// synchronous_commit stays on, since without it Kill would lose acknowledged commits. Autovacuum would
// visit each of the hundreds of databases that tests leave, every minute.
var HastyPostgres = []string{"fsync=off", "full_page_writes=off", "dynamic_shared_memory_type=mmap", "autovacuum=off"}

var postgresSettings = []string{
	"listen_addresses=127.0.0.1", "unix_socket_directories=", "wal_level=logical", "max_replication_slots=64", "max_wal_senders=64",
	"max_connections=300", "password_encryption=scram-sha-256", "timezone=UTC", "log_timezone=UTC",
}

const postgresAccess = `host all         postgres 127.0.0.1/32 trust
host replication postgres 127.0.0.1/32 trust
host all         all      127.0.0.1/32 scram-sha-256
host replication all      127.0.0.1/32 scram-sha-256
`

// Postgres is a running server. The superuser postgres needs no password; every other role does.
type Postgres struct {
	Addr string // host:port
	// DB is a pool as from Open, in the database postgres.
	DB *sql.DB

	version  string
	dir      string
	settings []string
	demote   func(*exec.Cmd) // Postgres refuses to run as root
	process  process
}

// StartPostgres makes a new server of a major version, ready for logical replication.
// Each setting is "name=value", and overrides this package's.
func StartPostgres(ctx context.Context, version string, settings ...string) (p *Postgres, err error) {
	p = &Postgres{version: version, settings: slices.Concat(postgresSettings, settings)}
	p.dir, err = os.MkdirTemp("", "instep-postgres-")
	if err != nil {
		return nil, err
	}
	err = p.initialize(ctx)
	if err == nil {
		err = p.serve(ctx)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// serve starts a server whose files are there, at a new address.
func (p *Postgres) serve(ctx context.Context) (err error) {
	p.Addr, err = FreeAddress(ctx)
	if err != nil {
		return err
	}
	p.DB, err = p.Open("postgres")
	if err != nil {
		return err
	}
	return p.Start(ctx)
}

func (p *Postgres) data() string  { return filepath.Join(p.dir, "data") }
func (p *Postgres) saved() string { return filepath.Join(p.dir, "saved") }

func (p *Postgres) initialize(ctx context.Context) error {
	initdb, err := p.Tool("initdb")
	if err != nil {
		return err
	}
	p.demote, err = unprivileged(ctx, initdb, p.dir)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, initdb, "--pgdata="+p.data(), "--username=postgres", "--encoding=UTF8", "--locale=C", "--auth=trust", "--no-sync")
	cmd.Dir, cmd.Env = p.dir, withoutPostgresVariables()
	p.demote(cmd)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return os.WriteFile(filepath.Join(p.data(), "pg_hba.conf"), []byte(postgresAccess), 0o600)
}

// withoutPostgresVariables is the environment less what could point a program at another server.
func withoutPostgresVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "PG") })
}

// Start starts a server that has been stopped or killed, at the same address.
func (p *Postgres) Start(ctx context.Context) error {
	postgres, err := p.Tool("postgres")
	if err != nil {
		return err
	}
	log, err := openLog(p.dir)
	if err != nil {
		return err
	}
	defer log.Close()
	_, port, _ := net.SplitHostPort(p.Addr)
	cmd := exec.Command(postgres, "-D", p.data(), "-p", port)
	for _, setting := range p.settings {
		cmd.Args = append(cmd.Args, "-c", setting)
	}
	cmd.Dir = p.dir
	cmd.Env = withoutPostgresVariables()
	cmd.Stdout = log
	cmd.Stderr = log
	p.demote(cmd)
	// On SIGQUIT the postmaster ends even its busy children, and frees its shared memory.
	if err := p.process.start(ctx, cmd, syscall.SIGQUIT, p.DB.PingContext); err != nil {
		return startFailure("postgres", p.dir, err)
	}
	return nil
}

// Kill ends the server and all its processes with SIGKILL, and keeps its files.
func (p *Postgres) Kill() { p.process.kill() }

// Stop is a fast shutdown. Like any, it waits until connected replication clients confirm all they were sent.
func (p *Postgres) Stop() { p.process.end(syscall.SIGINT) }

// Close ends the server and removes its files.
func (p *Postgres) Close() {
	p.process.end(syscall.SIGQUIT)
	if p.DB != nil {
		_ = p.DB.Close()
	}
	_ = os.RemoveAll(p.dir)
}

// Save takes a cold backup of a server that is not running, replication slots included.
// It replaces any earlier one.
func (p *Postgres) Save() error { return p.copyCold(p.data(), p.saved()) }

// Restore puts back what Save took, as often as wanted. The server must not be running.
func (p *Postgres) Restore() error { return p.copyCold(p.saved(), p.data()) }

func (p *Postgres) copyCold(from, to string) error {
	if p.process.running != nil {
		return errors.New("cannot copy the files of a running server: call Stop first")
	}
	if _, err := os.Stat(from); err != nil {
		return err
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	// Postgres checks the owner and the mode, and os.CopyFS keeps neither.
	if out, err := exec.Command("cp", "-Rp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("cp: %w: %s", err, out)
	}
	return nil
}

// URL is the superuser's address for a database.
func (p *Postgres) URL(database string) string {
	return (&url.URL{Scheme: "postgres", User: url.User("postgres"), Host: p.Addr, Path: "/" + database, RawQuery: "sslmode=disable"}).String()
}

// Open returns a new pool of superuser sessions in a database. They accept several statements at once.
func (p *Postgres) Open(database string) (*sql.DB, error) {
	cfg, err := pgx.ParseConfig(p.URL(database))
	if err != nil {
		return nil, err
	}
	cfg.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	// By default a session used within the last second is trusted, though a restart may have ended it.
	always := func(context.Context, stdlib.ShouldPingParams) bool { return true }
	return stdlib.OpenDB(*cfg, stdlib.OptionShouldPing(always)), nil
}

// Tool finds one of the programs of this server's version: where Debian puts it, since only that
// build has Slony, or in the cache that scripts/install-tools fills.
func (p *Postgres) Tool(name string) (string, error) {
	return findTool(name, "postgres "+p.version, filepath.Join("/usr/lib/postgresql", p.version, "bin", name), cached("postgres-"+p.version, "bin", name))
}

// Command prepares a client program such as psql or pgbench to reach the server as the superuser.
func (p *Postgres) Command(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	path, err := p.Tool(program)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(p.Addr)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(withoutPostgresVariables(), "PGHOST="+host, "PGPORT="+port, "PGUSER=postgres", "PGSSLMODE=disable", "PGCLIENTENCODING=UTF8")
	return cmd, nil
}

// Errors returns the last lines of the server's log that tell of an error in a worker of logical replication.
func (p *Postgres) Errors() string {
	text, _ := os.ReadFile(logPath(p.dir)) // it is only for a message
	lines := strings.SplitAfter(string(text), "\n")
	for i, line := range slices.Backward(lines) {
		if strings.Contains(line, "logical replication") && strings.Contains(line, "exited with exit code") {
			return strings.Join(lines[max(i-8, 0):i], "")
		}
	}
	return ""
}

// DataDir holds the server's databases.
func (p *Postgres) DataDir() string { return p.data() }
