// Package postgres connects to PostgreSQL, quotes for it, and reads its values.
package postgres

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/liveness/pgwatch"
)

// Printing are the settings under which a value has the text that Parse expects.
var Printing = map[string]string{
	"DateStyle": "ISO, YMD", "TimeZone": "UTC", "IntervalStyle": "postgres", "extra_float_digits": "3", "bytea_output": "hex",
	"lc_monetary": "C", "search_path": "pg_catalog, pg_temp", "quote_all_identifiers": "off",
}

// neutral undoes what a role's or a database's settings might do to our sessions.
var neutral = map[string]string{
	"client_encoding": "UTF8", "standard_conforming_strings": "on", "array_nulls": "on", "client_min_messages": "error",
	"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0", "idle_session_timeout": "0",
	"default_transaction_isolation": "read committed", "default_transaction_read_only": "off",
	"synchronous_commit": "local", // a standby that is down must not stop us
	"row_security":       "off",   // a policy is an error, and not fewer rows
	"jit":                "off", "max_parallel_workers_per_gather": "0",
}

// Address is a server, an account and a database.
type Address struct {
	config *pgxpool.Config
	given  map[string]string // the URL's own settings
}

// ParseAddress reads a postgres:// URL with libpq's options, or libpq's key=value form. Its errors never quote it.
func ParseAddress(address string) (Address, error) {
	config, err := parseConfig(address)
	if err != nil {
		return Address{}, err
	}
	c := config.ConnConfig
	given := maps.Clone(c.RuntimeParams)
	maps.Copy(c.RuntimeParams, Printing)
	maps.Copy(c.RuntimeParams, neutral)
	host, _ := os.Hostname() // only a courtesy
	c.RuntimeParams["application_name"] = fmt.Sprintf("instep pid %d on %s", os.Getpid(), host)
	if c.ConnectTimeout == 0 {
		c.ConnectTimeout = 10 * time.Second
	}
	c.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, 128<<10), w)
	}
	pgwatch.Watch(&c.Config)
	return Address{config, given}, nil
}

// settingName matches the name of a setting of the server's.
var settingName = regexp.MustCompile(`^[\pL\pN_.$]+$`)

func parseConfig(address string) (*pgxpool.Config, error) {
	form := errors.New("the target is not of the form host=HOST user=USER password='PASSWORD' dbname=DATABASE; put spaces between the pairs, and quotes around a value that has one")
	if scheme, rest, isURL := strings.Cut(address, "://"); isURL && !strings.Contains(scheme, "=") {
		form = errors.New("the URL is not postgres://user:password@host:port/database; percent-encode @ / ? # % in the password")
		u, err := url.Parse(address)
		if err != nil || strings.Contains(u.EscapedPath()+u.EscapedFragment(), "@") || endsPassword(u.RawQuery) {
			return nil, form
		}
		address = strings.ToLower(scheme) + "://" + rest
	}
	config, err := pgxpool.ParseConfig(address)
	if err != nil {
		// The driver quotes the address before the cause, and a value in the brackets after it.
		text := err.Error()
		cause, _, _ := strings.Cut(text[strings.LastIndex(text, "`: ")+len("`: "):], " (")
		return nil, fmt.Errorf("%w\n  %s", form, cause)
	}
	// Where a separator is wrong, a password is taken for a part of what messages do show.
	c := config.ConnConfig
	if strings.ContainsAny(c.Host, "=; ") && !strings.HasPrefix(c.Host, "/") || strings.Contains(strings.ToLower(c.Host+c.User+c.Database), "password=") {
		return nil, form
	}
	for name := range c.RuntimeParams {
		// Another driver's Host=...;Password=... would reach the default server, as a setting.
		foreign := slices.Contains([]string{"host", "server", "user", "username", "password", "database"}, strings.ToLower(name))
		if foreign || !settingName.MatchString(name) {
			return nil, form
		}
	}
	return config, nil
}

// endsPassword reports whether a URL's options are rather the rest of a password that has a question mark.
func endsPassword(options string) bool {
	name, _, _ := strings.Cut(options, "=")
	return strings.Contains(name, "@")
}

func (a Address) String() string {
	return fmt.Sprintf("Postgres at %s:%d", a.config.ConnConfig.Host, a.config.ConnConfig.Port)
}

// Name tells the database from others, for people.
func (a Address) Name() string {
	c := a.config.ConnConfig
	return fmt.Sprintf("%s:%d/%s", c.Host, c.Port, cmp.Or(c.Database, c.User))
}

// Pool connects. Trace, if not nil, is given each query.
func (a Address) Pool(ctx context.Context, connections int, trace func(string)) (*pgxpool.Pool, error) {
	config := a.config.Copy()
	config.MaxConns, config.MaxConnIdleTime = int32(connections), 30*time.Second
	config.HealthCheckPeriod = config.MaxConnIdleTime
	if trace != nil {
		config.ConnConfig.Tracer = tracer(trace)
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'")
		return err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err == nil {
		err = pool.Ping(ctx)
		if err == nil {
			return pool, nil
		}
		pool.Close()
	}
	return nil, a.cannotConnect(err)
}

// AsUser opens a session with the role's own settings, in which a statement means what it does in
// psql. It has no timeouts, and the server stops its work soon after the client has gone.
func (a Address) AsUser(ctx context.Context, trace func(string)) (*pgx.Conn, error) {
	config := a.config.ConnConfig.Copy()
	ours := config.RuntimeParams
	config.RuntimeParams, config.DefaultQueryExecMode = maps.Clone(a.given), pgx.QueryExecModeDescribeExec
	for _, name := range []string{"application_name", "client_encoding", "standard_conforming_strings", "statement_timeout", "lock_timeout",
		"idle_in_transaction_session_timeout", "idle_session_timeout", "default_transaction_isolation", "jit"} {
		config.RuntimeParams[name] = ours[name]
	}
	config.RuntimeParams["client_connection_check_interval"] = "500"
	if trace != nil {
		config.Tracer = tracer(trace)
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, a.cannotConnect(err)
	}
	return conn, nil
}

// Replication opens a session that can both run SQL and stream a slot.
func (a Address) Replication(ctx context.Context) (*pgconn.PgConn, error) {
	config := a.config.ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &gatherer{Conn: conn}, nil
	}
	config.BuildFrontend = pgproto3.NewFrontend // the stream is read from the socket itself, so each read of that is a wait
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, a.cannotConnect(err)
	}
	return conn, nil
}

func (a Address) cannotConnect(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		err = e
	} else if e, ok := errors.AsType[*net.OpError](err); ok {
		err = e
	}
	return fmt.Errorf("cannot connect to %s: %w", a, err)
}

// password is where a logged query is cut short: at the first thing that a secret may follow.
var password = regexp.MustCompile(`(?i)password|postgres(ql)?://|subscription .*?\bconnection\b`)

type tracer func(string)

func (t tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	sql := strings.Join(strings.Fields(data.SQL), " ")
	if at := password.FindStringIndex(sql); at != nil {
		sql = sql[:at[1]] + " ..."
	}
	t(sql)
	return ctx
}

func (tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
