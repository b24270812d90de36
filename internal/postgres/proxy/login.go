package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"instep/internal/postgres"
)

const (
	// loginTimeout and maxLoginMessage bound what a connection without the password can take.
	loginTimeout    = 30 * time.Second
	maxLoginMessage = 10_000
	// maxMessage is the server's own limit.
	maxMessage = 1<<30 - 1

	invalidPassword = "28P01"
	cannotConnect   = "08006"
)

// admit takes a connection through its login. It returns no client if that fails, or if it only cancels a statement.
func (p *Proxy) admit(ctx context.Context, conn net.Conn) *client {
	in := pgproto3.NewBackend(conn, conn)
	in.SetMaxBodyLen(maxLoginMessage)
	_ = conn.SetDeadline(time.Now().Add(loginTimeout)) // the next read fails if it is closed
	startup := p.greet(ctx, conn, in)
	if startup == nil {
		return nil
	}
	out := &output{conn: conn}
	settings := maps.Clone(startup.Parameters)
	out.negotiate(startup, settings)
	if !p.checkPassword(in, out) {
		out.fatal(invalidPassword, "password authentication failed: instep exec takes only the password in the DATABASE_URL that it sets")
		return nil
	}
	p.setup.Admitted()
	_ = conn.SetDeadline(time.Time{})
	in.SetMaxBodyLen(maxMessage)
	c, err := p.connect(ctx, settings, in, out)
	if err != nil {
		out.fatal(cmp.Or(postgres.ForeseenCode(err), cannotConnect), err.Error())
	}
	return c
}

// greet declines encryption, and returns the client's startup message, or nil.
func (p *Proxy) greet(ctx context.Context, conn net.Conn, in *pgproto3.Backend) *pgproto3.StartupMessage {
	for {
		message, err := in.ReceiveStartupMessage()
		if err != nil {
			return nil
		}
		switch m := message.(type) {
		case *pgproto3.StartupMessage:
			return m
		case *pgproto3.CancelRequest:
			p.cancel(ctx, cancelKey(m.ProcessID, m.SecretKey))
			return nil
		}
		_, _ = conn.Write([]byte("N")) // the next read fails if this has
	}
}

// negotiate tells a client that asks for more than version 3.0 of the protocol what it gets, and takes its options out of the settings.
func (o *output) negotiate(startup *pgproto3.StartupMessage, settings map[string]string) {
	var options []string
	for name := range settings {
		if strings.HasPrefix(name, "_pq_.") {
			options = append(options, name)
			delete(settings, name)
		}
	}
	if startup.ProtocolVersion != pgproto3.ProtocolVersion30 || options != nil {
		o.send(&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: pgproto3.ProtocolVersion30, UnrecognizedOptions: options})
	}
}

func (p *Proxy) checkPassword(in *pgproto3.Backend, out *output) bool {
	out.send(&pgproto3.AuthenticationCleartextPassword{})
	if out.flush() != nil || in.SetAuthType(pgproto3.AuthTypeCleartextPassword) != nil {
		return false
	}
	message, _ := in.Receive()
	given, isPassword := message.(*pgproto3.PasswordMessage)
	return isPassword && subtle.ConstantTimeCompare([]byte(given.Password), []byte(p.setup.Password)) == 1
}

// connect opens a client's session on the server.
func (p *Proxy) connect(ctx context.Context, settings map[string]string, in *pgproto3.Backend, out *output) (*client, error) {
	target := p.config.Address
	user := settings["user"]
	name := cmp.Or(settings["database"], user)
	switch {
	case user != target.User():
		return nil, postgres.Foreseen(postgres.NotSupported,
			fmt.Errorf("instep exec logs in as %s, and this connection asks for %s\n  put that role in exec's target", target.User(), user))
	case settings["replication"] != "":
		return nil, postgres.Foreseen(postgres.NotSupported, fmt.Errorf("instep exec takes no replication connection\n  point it at %s", target))
	}
	delete(settings, "user")
	delete(settings, "database")
	db, err := p.database(ctx, name)
	if err != nil {
		return nil, err
	}
	conn, err := target.InDatabase(name).AsClient(ctx, settings, p.config.Trace)
	if err != nil {
		return nil, err
	}
	secret := make([]byte, 4)
	_, _ = rand.Read(secret) // it never fails
	c := newClient(db, conn, in, out, p.config.Trace)
	c.key = cancelKey(conn.PgConn().PID(), secret)
	p.mu.Lock()
	p.clients[c.key] = c
	p.mu.Unlock()
	out.send(&pgproto3.AuthenticationOk{})
	out.send(&pgproto3.BackendKeyData{ProcessID: conn.PgConn().PID(), SecretKey: secret})
	return c, nil
}

func (p *Proxy) dismiss(c *client) {
	p.mu.Lock()
	delete(p.clients, c.key)
	p.mu.Unlock()
	c.session.Close()
}

func cancelKey(pid uint32, secret []byte) string { return fmt.Sprintf("%d %x", pid, secret) }

func (p *Proxy) cancel(ctx context.Context, key string) {
	p.mu.Lock()
	c := p.clients[key]
	p.mu.Unlock()
	if c != nil {
		c.cancel(ctx)
	}
}
