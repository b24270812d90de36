package testdb

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

// Hasty are options that trade durability against a power cut for speed. Tests use them.
var Hasty = []string{
	"--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--innodb-doublewrite=0", "--innodb-flush-method=nosync",
	"--innodb-buffer-pool-size=256M", "--loose-innodb-redo-log-capacity=32M", "--loose-innodb-log-writer-threads=0",
	"--loose-performance-schema-instrument=memory/%=OFF", "--loose-performance-schema-consumer-statements-digest=OFF",
}

// Logged are the options with which a server of either kind can be a pipeline's source.
var Logged = []string{"--binlog-row-metadata=FULL"}

// WithGTIDs are the options that make MySQL write GTIDs. MariaDB always does.
var WithGTIDs = []string{"--gtid-mode=ON", "--enforce-gtid-consistency=ON"}

// MySQL is a running server, of MySQL or of MariaDB.
type MySQL struct {
	Addr    string // host:port
	MariaDB bool
	// DB is a pool of administrator sessions that accept several statements at once.
	DB *sql.DB

	user    *url.Userinfo
	dir     string // empty if the server is not ours
	options []string
	process process
}

// FromEnvironment returns the server that INSTEP_TEST_MYSQL_URL names, or nil if it is not set.
func FromEnvironment() (*MySQL, error) {
	address := os.Getenv("INSTEP_TEST_MYSQL_URL")
	if address == "" {
		return nil, nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Port() == "" {
		return nil, errors.New("INSTEP_TEST_MYSQL_URL must be mysql://user:password@host:port")
	}
	m := &MySQL{Addr: u.Host, user: u.User}
	m.DB, err = m.Open("")
	return m, err
}

// StartMySQL makes a new server, with MySQL's default settings but for the options.
func StartMySQL(ctx context.Context, options ...string) (*MySQL, error) {
	return (&MySQL{options: options}).create(ctx)
}

func (m *MySQL) create(ctx context.Context) (_ *MySQL, err error) {
	m.user = url.User("root")
	m.dir, err = os.MkdirTemp("", "instep-mysql-")
	if err != nil {
		return nil, err
	}
	m.Addr, err = FreeAddress(ctx)
	if err == nil {
		m.DB, err = m.Open("")
	}
	if err == nil {
		err = m.initialize(ctx)
	}
	if err == nil {
		err = m.Start(ctx)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *MySQL) command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	mysqld, err := m.Tool("mysqld")
	if err != nil {
		return nil, err
	}
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(m.dir, "data"), "--log-error=" + logPath(m.dir),
		"--tmpdir=" + m.dir, "--character-set-server=utf8mb4"}
	if m.MariaDB {
		common = append(common, mariaDBOptions(mysqld)...)
	}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	return exec.CommandContext(ctx, mysqld, slices.Concat(common, args, m.options)...), nil
}

func (m *MySQL) initialize(ctx context.Context) error {
	if m.MariaDB {
		return m.initializeMariaDB(ctx)
	}
	cmd, err := m.command(ctx, "--initialize-insecure")
	if err != nil {
		return err
	}
	data := filepath.Join(m.dir, "data")
	initialize := func() error {
		if out, err := cmd.CombinedOutput(); err != nil {
			return startFailure("mysqld", m.dir, fmt.Errorf("%w: %s", err, out))
		}
		return os.Remove(filepath.Join(data, "auto.cnf")) // so that each server draws its own UUID
	}
	if !slices.Contains(m.options, Hasty[0]) || slices.ContainsFunc(m.options, fixedAtBirth) {
		return initialize()
	}
	return fromTemplate(cmd.Path, data, initialize)
}

// fixedAtBirth reports whether an option shapes the files that a new server starts with.
func fixedAtBirth(option string) bool {
	option = strings.ReplaceAll(option, "_", "-")
	return strings.HasPrefix(option, "--lower-case-table-names") || strings.HasPrefix(option, "--innodb-page-size")
}

// Start starts a server that has been killed.
func (m *MySQL) Start(ctx context.Context) error {
	_, port, _ := net.SplitHostPort(m.Addr)
	cmd, err := m.command(context.WithoutCancel(ctx), "--bind-address=127.0.0.1", "--port="+port, "--server-id="+port,
		"--socket="+m.Socket(), "--loose-mysqlx=0")
	if err != nil {
		return err
	}
	if err := m.process.start(ctx, cmd, os.Kill, m.DB.PingContext); err != nil {
		return startFailure("mysqld", m.dir, err)
	}
	return nil
}

// Kill ends the server with SIGKILL and keeps its files.
func (m *MySQL) Kill() { m.process.kill() }

// Close ends a server that this package started, and removes its files.
func (m *MySQL) Close() {
	if m.DB != nil {
		_ = m.DB.Close()
	}
	m.Kill()
	if m.dir != "" {
		_ = os.RemoveAll(m.dir)
	}
}

// DataDir has a folder for each database.
func (m *MySQL) DataDir() string { return filepath.Join(m.dir, "data") }

// Socket is the path of the server's Unix socket.
func (m *MySQL) Socket() string { return filepath.Join(m.dir, "socket") }

// URL is the administrator's address for a database.
func (m *MySQL) URL(database string) string {
	return (&url.URL{Scheme: "mysql", User: m.user, Host: m.Addr, Path: "/" + database}).String()
}

// Open returns a new pool of administrator sessions in a database.
func (m *MySQL) Open(database string) (*sql.DB, error) {
	cfg := driver.NewConfig()
	cfg.Net = "tcp"
	cfg.Addr = m.Addr
	cfg.User = m.user.Username()
	cfg.DBName = database
	cfg.Passwd, _ = m.user.Password()
	cfg.MultiStatements = true
	cfg.InterpolateParams = true
	cfg.Logger = &driver.NopLogger{}
	if err := cfg.Apply(driver.Charset("utf8mb4", "")); err != nil {
		return nil, err
	}
	connector, err := driver.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Tool finds one of the programs of this kind of server, by the name that MySQL gives it.
func (m *MySQL) Tool(name string) (string, error) {
	if m.MariaDB {
		return mariaDBTool(name)
	}
	return Tool(name)
}

// Client runs one of the server's own client programs against the server and returns its output.
func (m *MySQL) Client(ctx context.Context, program string, stdin io.Reader, args ...string) (string, error) {
	path, err := m.Tool(program)
	if err != nil {
		return "", err
	}
	host, port, _ := net.SplitHostPort(m.Addr)
	password, _ := m.user.Password()
	cmd := exec.CommandContext(ctx, path, append([]string{"--no-defaults", "--host=" + host, "--port=" + port, "--user=" + m.user.Username(),
		"--default-character-set=utf8mb4"}, args...)...)
	if m.dir != "" && !m.MariaDB { // loading certificates would be most of the client's time
		cmd.Args = append(cmd.Args, "--host=localhost", "--protocol=SOCKET", "--socket="+m.Socket(), "--ssl-mode=DISABLED")
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdin = stdin
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.Env = append(os.Environ(), "MYSQL_PWD="+password)
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", program, err, stderr.String())
	}
	return stdout.String(), nil
}

// Replicate makes the server a replica of the source, from the start of the source's log.
func (m *MySQL) Replicate(ctx context.Context, source *MySQL) error {
	host, port, _ := net.SplitHostPort(source.Addr)
	number, _ := strconv.Atoi(port)
	password, _ := source.user.Password()
	change := "CHANGE REPLICATION SOURCE TO SOURCE_HOST = ?, SOURCE_PORT = ?, SOURCE_USER = ?, SOURCE_PASSWORD = ?, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"
	if m.MariaDB {
		change = "CHANGE MASTER TO MASTER_HOST = ?, MASTER_PORT = ?, MASTER_USER = ?, MASTER_PASSWORD = ?, MASTER_USE_GTID = slave_pos"
	}
	_, err := m.DB.ExecContext(ctx, change+"; START REPLICA", host, number, source.user.Username(), password)
	return err
}
