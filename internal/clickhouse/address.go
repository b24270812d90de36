// Package clickhouse connects to ClickHouse over its native protocol, and quotes for it.
package clickhouse

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	driver "github.com/ClickHouse/clickhouse-go/v2"

	"instep/internal/liveness"
)

// Address is a server, an account and a database.
type Address struct {
	Database string
	// Named says that the URL gives the database, which is otherwise "default".
	Named   bool
	options ch.Options
	watcher *liveness.Watcher
	pinned  *pin
}

// ParseAddress reads a clickhouse:// URL, whose options are those of ClickHouse's Go driver.
// Its errors never quote the URL.
func ParseAddress(address string) (Address, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
		return Address{}, errors.New("the URL is not clickhouse://user:password@host:port/database; percent-encode @ / ? # % in the password")
	}
	parsed, err := driver.ParseDSN(address)
	if err != nil {
		return Address{}, fmt.Errorf("the ClickHouse URL has a wrong option: %w", err)
	}
	if len(parsed.Addr) != 1 {
		return Address{}, errors.New("the ClickHouse URL must name one host")
	}
	host := parsed.Addr[0]
	if u.Port() == "" {
		port := "9000"
		if parsed.TLS != nil {
			port = "9440"
		}
		host = net.JoinHostPort(u.Hostname(), port)
	}
	if parsed.TLS != nil && parsed.TLS.ServerName == "" {
		parsed.TLS.ServerName = u.Hostname()
	}
	options := ch.Options{
		Address: host, User: parsed.Auth.Username, Password: parsed.Auth.Password, TLS: parsed.TLS, ClientName: "instep",
		Database:    "system", // the URL's may not exist yet, so every name is written in full
		DialTimeout: cmp.Or(parsed.DialTimeout, 10*time.Second), HandshakeTimeout: time.Minute,
	}
	if parsed.Compression != nil && parsed.Compression.Method != driver.CompressionNone {
		options.Compression = ch.CompressionLZ4
		if parsed.Compression.Method == driver.CompressionZSTD {
			options.Compression = ch.CompressionZSTD
		}
	}
	for key, value := range parsed.Settings {
		options.Settings = append(options.Settings, ch.Setting{Key: key, Value: fmt.Sprint(value), Important: true})
	}
	return Address{
		Database: cmp.Or(parsed.Auth.Database, "default"),
		Named:    parsed.Auth.Database != "",
		options:  options,
		watcher:  new(liveness.Watcher),
		pinned:   new(pin),
	}, nil
}

// Within returns an address on whose connections a bare name is one of the database's, which must exist.
func (a Address) Within() Address {
	a.options.Database = a.Database
	return a
}

func (a Address) String() string { return "ClickHouse at " + a.options.Address }
