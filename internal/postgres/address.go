// Package postgres has what every part of instep that talks to PostgreSQL needs: addresses and connections,
// quoting, queries, error codes, advisory locks, and the types and texts of values.
package postgres

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/liveness/pgwatch"
)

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
	form := errors.New("the target is not of the form host=HOST user=USER password='PASSWORD' dbname=DATABASE; " +
		"put spaces between the pairs, and quotes around a value that has one")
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
	oddHost := strings.ContainsAny(c.Host, "=; ") && !strings.HasPrefix(c.Host, "/")
	if oddHost || strings.Contains(strings.ToLower(c.Host+c.User+c.Database), "password=") {
		return nil, form
	}
	if schema, given := c.RuntimeParams["schema"]; given { // as Prisma's URLs have it
		delete(c.RuntimeParams, "schema")
		c.RuntimeParams["search_path"] = Ident(schema)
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
	return fmt.Sprintf("%s:%d/%s", c.Host, c.Port, a.Database())
}
