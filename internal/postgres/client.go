package postgres

import (
	"cmp"
	"context"
	"maps"
	"net"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// User is the role that the address logs in as.
func (a Address) User() string { return a.config.ConnConfig.User }

// Database is the one that the address connects to.
func (a Address) Database() string { return cmp.Or(a.config.ConnConfig.Database, a.User()) }

// InDatabase returns the address of another database on the same server.
func (a Address) InDatabase(name string) Address {
	a.config = a.config.Copy()
	a.config.ConnConfig.Database = name
	return a
}

// Hosts returns the server's TCP addresses. One that is reached by a socket file may listen on the loopback port of that number.
func (a Address) Hosts() (hosts []string) {
	add := func(host string, port uint16) {
		if strings.HasPrefix(host, "/") {
			host = "localhost"
		}
		hosts = append(hosts, net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	c := a.config.ConnConfig
	add(c.Host, c.Port)
	for _, fallback := range c.Fallbacks {
		add(fallback.Host, fallback.Port)
	}
	return hosts
}

// AsClient opens a session for another program, with the settings that it has asked for and none of instep's.
// The server stops its work soon after the connection has gone.
func (a Address) AsClient(ctx context.Context, settings map[string]string, trace func(string)) (*pgx.Conn, error) {
	config := a.config.ConnConfig.Copy()
	config.RuntimeParams = map[string]string{"client_connection_check_interval": "500", "client_encoding": "UTF8"}
	maps.Copy(config.RuntimeParams, a.given)
	maps.Copy(config.RuntimeParams, settings)
	if given := a.given["options"]; given != "" {
		config.RuntimeParams["options"] = given + " " + settings["options"]
	}
	config.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) {} // or pgx would keep them all
	return a.connect(ctx, config, trace)
}
