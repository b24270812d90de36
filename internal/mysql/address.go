package mysql

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"instep/internal/liveness"
)

// dialTimeout applies unless the address sets its own.
const dialTimeout = 10 * time.Second

// Address says how to reach a server. It prints without its password.
type Address struct {
	cfg     *driver.Config
	watcher *liveness.Watcher
}

// ParseAddress parses a mysql:// URL or a Go MySQL DSN. Its errors never quote the input,
// since a malformed address gives no way to tell which part is the password.
func ParseAddress(address string) (Address, error) {
	parse := parseDSN
	if strings.HasPrefix(strings.ToLower(address), "mysql://") {
		parse = parseURL
	}
	cfg, err := parse(address)
	if err != nil {
		return Address{}, err
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = dialTimeout
	}
	// JDBC gives the account as options, which the driver would send to the server in a SET.
	user := take(cfg, "user")
	password := take(cfg, "password")
	cfg.User = cmp.Or(user, cfg.User)
	cfg.Passwd = cmp.Or(password, cfg.Passwd)
	if err := configureTLS(cfg); err != nil {
		return Address{}, err
	}
	return Address{cfg, new(liveness.Watcher)}, nil
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // a socket's path has none
	return host
}

func parseDSN(dsn string) (*driver.Config, error) {
	cfg, err := driver.ParseDSN(dsn)
	if err != nil || cfg.Net != "tcp" && cfg.Net != "tcp4" && cfg.Net != "tcp6" && cfg.Net != "unix" {
		return nil, errors.New("the DSN is not of the form user:password@(host:port)/database?option=value, " +
			"or one of its options is invalid")
	}
	return cfg, nil
}

func parseURL(address string) (*driver.Config, error) {
	u, err := url.Parse(address)
	if err != nil || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errors.New("the URL is not of the form mysql://user:password@host:port/database\n" +
			"  percent-encode any of @ / ? # % or a space in the password, the database and the options")
	}
	options := u.Query()
	socket := options.Get("socket")
	options.Del("socket")
	host := u.Host
	if u.Port() == "" {
		host = u.Hostname()
	}
	cfg, err := driver.ParseDSN("tcp(" + host + ")/?" + options.Encode())
	if err != nil {
		return nil, errors.New("an option in the URL is invalid: " + err.Error())
	}
	if socket != "" {
		cfg.Net, cfg.Addr = "unix", socket
	}
	cfg.User = u.User.Username()
	cfg.DBName = strings.TrimPrefix(u.Path, "/")
	cfg.Passwd, _ = u.User.Password()
	return cfg, nil
}

// String gives the server's host and port.
func (a Address) String() string { return a.cfg.Addr }

// Schema is the default database, or "".
func (a Address) Schema() string { return a.cfg.DBName }

// Config returns a copy of the driver's settings.
func (a Address) Config() *driver.Config { return a.cfg.Clone() }
