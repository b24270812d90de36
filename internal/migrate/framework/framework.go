// Package framework runs a migration framework's own command against a loopback port, for instep exec.
//
// The command is a child process. It finds the port and a password, made for this run, in its environment.
// Each engine's Proxy speaks the server's protocol on that port, passes most statements on to the server,
// and gives the slow DDL to package migrate. This package holds no SQL and knows no protocol.
package framework

import (
	"context"
	"net"

	"instep/internal/migrate"
)

// Setup is what a Proxy is opened for.
type Setup struct {
	// Host and Port are where the child connects.
	Host string
	Port int
	// Password is the only one that the Proxy accepts. It must reach no log and no error.
	Password string
	// Admitted is called each time that a connection has given the password.
	Admitted func()

	// Open connects to the target, for an apply.
	Open     migrate.Opener
	Options  migrate.Options
	Observer migrate.Observer
}

// OpenProxy connects to the target before the child starts, so that a wrong target is instep's own error.
type OpenProxy func(context.Context, Setup) (Proxy, error)

// Proxy stands between the child and one server.
type Proxy interface {
	// Environment returns the child's variables, as NAME=VALUE: DATABASE_URL, and those of the server's own client.
	// A NAME alone removes a variable that would lead the child elsewhere.
	Environment() []string
	// Upstream returns the server's TCP addresses, as HOST:PORT.
	Upstream() []string
	// Serve speaks to one connection until either side ends it, or the context ends. Several run at once.
	// Its error is shown to the user, so a client that has merely left, or lacks the password, gives none.
	Serve(ctx context.Context, conn net.Conn) error
	// Close is called once the child has exited and every Serve has returned. Succeeded says that its status was 0.
	Close(ctx context.Context, succeeded bool) error
}
