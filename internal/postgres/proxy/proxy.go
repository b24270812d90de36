// Package proxy stands between a migration framework and Postgres, for instep exec.
//
// This package speaks the protocol. Each connection of the child has one session on the server. Its prepared
// statements and portals live here and not there, so each statement reaches package recorder whole, with its
// parameters. That package decides where it runs, and package dryrun answers what must not touch the live tables.
package proxy

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"sync"

	"instep/internal/migrate/framework"
	"instep/internal/postgres/alter"
	"instep/internal/postgres/proxy/recorder"
	"instep/internal/postgres/syntax"
)

// leadElsewhere are libpq's variables that would keep a client from the port, which has no TLS and takes a plain password.
var leadElsewhere = []string{
	"PGHOSTADDR", "PGSERVICE", "PGREQUIRESSL", "PGCHANNELBINDING", "PGREQUIREAUTH", "PGGSSENCMODE", "PGSSLNEGOTIATION", "PGSSLROOTCERT",
}

// Proxy implements framework.Proxy.
type Proxy struct {
	config alter.Config
	setup  framework.Setup

	mu        sync.Mutex
	databases map[string]*recorder.Database
	// clients are by the keys with which their statements are cancelled.
	clients map[string]*client
}

// Open connects to the target.
func Open(ctx context.Context, config alter.Config, setup framework.Setup) (*Proxy, error) {
	p := &Proxy{config: config, setup: setup, databases: map[string]*recorder.Database{}, clients: map[string]*client{}}
	go func() { _, _ = syntax.ParseQuery("") }() // which loads the parser while the child starts
	_, err := p.database(ctx, config.Address.Database())
	return p, err
}

// database returns the target, or another database of its server.
func (p *Proxy) database(ctx context.Context, name string) (*recorder.Database, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if db := p.databases[name]; db != nil {
		return db, nil
	}
	config := p.config
	if name != config.Address.Database() {
		config = alter.Config{Address: config.Address.InDatabase(name), Wanted: config.Wanted, Trace: config.Trace}
	}
	db, err := recorder.Open(ctx, config, p.setup)
	if err != nil {
		return nil, err
	}
	p.databases[name] = db
	return db, nil
}

// Environment implements framework.Proxy.
func (p *Proxy) Environment() []string {
	port := strconv.Itoa(p.setup.Port)
	target := p.config.Address
	address := url.URL{
		Scheme: "postgresql",
		User:   url.UserPassword(target.User(), p.setup.Password),
		Host:   net.JoinHostPort(p.setup.Host, port),
		Path:   "/" + target.Database(),
	}
	return append([]string{
		"DATABASE_URL=" + address.String(),
		"PGHOST=" + p.setup.Host,
		"PGPORT=" + port,
		"PGUSER=" + target.User(),
		"PGPASSWORD=" + p.setup.Password,
		"PGDATABASE=" + target.Database(),
		"PGSSLMODE=disable",
	}, leadElsewhere...)
}

// Upstream implements framework.Proxy.
func (p *Proxy) Upstream() []string { return p.config.Address.Hosts() }

// Serve implements framework.Proxy.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn) error {
	c := p.admit(ctx, conn)
	if c == nil {
		return nil
	}
	defer p.dismiss(c)
	return c.serve(ctx)
}

// Close implements framework.Proxy.
func (p *Proxy) Close(ctx context.Context, succeeded bool) (err error) {
	for _, db := range p.databases {
		err = errors.Join(err, db.Close(ctx, succeeded))
	}
	return err
}
