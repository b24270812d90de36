// Package proxy stands between a migration framework and MySQL or MariaDB, for instep exec.
//
// Each connection of the child has one session on the server, to which most commands pass unchanged. The exceptions:
//
//   - DDL on a small table runs on that session too, with bounded lock waits that are retried: see ddl.go.
//   - An ALTER of a large table is one migrate.Apply, under the session's settings: see apply.go.
//   - Under --batch, so is a large UPDATE or DELETE outside a transaction: see dml.go.
//   - After an interruption, package resend answers the DDL that had finished, and the catalog queries before it.
//
// Package wire has the protocol, and package steps stores what resend records.
package proxy

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"instep/internal/migrate/framework"
	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/proxy/steps"
	"instep/internal/mysql/proxy/wire"
)

// noSocket stops a client whose host is localhost, which would go past instep through the server's socket. Its error shows this path.
const noSocket = "/dev/null/under-instep-exec-connect-to-DATABASE_URL"

// Proxy implements framework.Proxy.
type Proxy struct {
	setup    framework.Setup
	db       *mysql.DB // for instep's own queries
	trace    func(sql string)
	gate     *wire.Gate
	store    *steps.Store
	record   *resend.Record
	sessions sessions
}

// Open connects to the server. If trace is not nil it is given every statement.
func Open(ctx context.Context, address mysql.Address, setup framework.Setup, trace func(sql string)) (*Proxy, error) {
	// An apply may be needed at any point, so a server that cannot have one is refused now.
	server, err := setup.Open(ctx)
	if err != nil {
		return nil, err
	}
	server.Close()
	certificate, err := wire.SelfSigned()
	if err != nil {
		return nil, err
	}
	db, err := mysql.Open(ctx, address, trace)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		setup: setup,
		db:    db,
		trace: trace,
		gate:  &wire.Gate{Address: address, Password: setup.Password, TLS: certificate, Admitted: setup.Admitted},
		store: steps.New(db),
	}
	p.record, err = resend.Open(ctx, p.store, setup.Tell)
	if err != nil {
		db.Close()
		return nil, err
	}
	return p, nil
}

// Environment implements framework.Proxy.
func (p *Proxy) Environment() []string {
	port := strconv.Itoa(p.setup.Port)
	user := p.db.Address.Config().User
	address := url.URL{
		Scheme: "mysql",
		User:   url.UserPassword(user, p.setup.Password),
		Host:   net.JoinHostPort(p.setup.Host, port),
		Path:   "/" + p.db.Address.Schema(),
	}
	return []string{
		"DATABASE_URL=" + address.String(),
		"MYSQL_HOST=" + p.setup.Host,
		"MYSQL_TCP_PORT=" + port,
		"MYSQL_PORT=" + port,
		"MYSQL_USER=" + user,
		"MYSQL_PWD=" + p.setup.Password,
		"MYSQL_PASSWORD=" + p.setup.Password,
		"MYSQL_DATABASE=" + p.db.Address.Schema(),
		"MYSQL_UNIX_PORT=" + noSocket,
	}
}

// Upstream implements framework.Proxy.
func (p *Proxy) Upstream() []string {
	cfg := p.db.Address.Config()
	if !strings.HasPrefix(cfg.Net, "tcp") {
		return nil
	}
	return []string{cfg.Addr}
}

// Serve implements framework.Proxy.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn) error {
	child, server, err := p.gate.Admit(ctx, conn)
	if err == nil {
		s := newSession(p, child, server)
		p.sessions.add(s)
		err = s.serve(ctx)
		p.sessions.remove(s)
		s.close()
	}
	if errors.Is(err, wire.ErrChildGone) || errors.Is(err, wire.ErrNotAdmitted) {
		return nil
	}
	return err
}

// Close implements framework.Proxy.
func (p *Proxy) Close(ctx context.Context, succeeded bool) error {
	defer p.db.Close()
	defer p.store.Close()
	if another, err := p.store.ClaimedByAnother(ctx); another || err != nil {
		return err
	}
	return p.record.Close(ctx, succeeded)
}
