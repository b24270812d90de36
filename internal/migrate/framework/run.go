package framework

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"instep/internal/migrate"
)

const loopback = "127.0.0.1"

// howToConnect ends each error about a child that has gone past instep.
const howToConnect = "have it read DATABASE_URL; docs/frameworks.md has the line for each framework"

// Run runs a command against a Proxy, and returns the command's exit status. It fills in the Setup's
// address, password and Admitted. With an error the status is still the child's, or 0 if it has none.
//
// Signals go to the child, and its exit ends the run. So the end of the context stops only the opening.
func Run(ctx context.Context, command Command, open OpenProxy, setup Setup) (status int, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return 0, fmt.Errorf("cannot open a port on %s: %w", loopback, err)
	}
	defer func() { _ = listener.Close() }() // it may have been closed
	var admitted atomic.Bool
	setup.Host = loopback
	setup.Port = int(listener.Addr().(*net.TCPAddr).AddrPort().Port())
	setup.Password = rand.Text()
	setup.Admitted = func() { admitted.Store(true) }
	proxy, err := open(ctx, setup)
	if err != nil {
		return 0, err
	}
	guard := newGuard(ctx, proxy.Upstream(), admitted.Load, setup.Tell)

	ctx = context.WithoutCancel(ctx)
	stopServing := serve(ctx, listener, proxy, setup.Tell)
	status, err = command.run(proxy.Environment(), guard)
	stopServing()
	if err == nil && !admitted.Load() {
		err = fmt.Errorf("%s never connected to instep, so whatever it has changed was not changed online\n  %s", command.Name(), howToConnect)
	}
	closing := proxy.Close(ctx, err == nil && status == 0)
	return status, errors.Join(err, closing)
}

// Tell passes a message to the user.
func (s Setup) Tell(message string) {
	s.Observer.Observe(migrate.Event{Time: time.Now(), Progress: migrate.Progress{Phase: migrate.Executing}, Message: message})
}

// serve accepts connections until stop is called, which returns once all have ended.
func serve(ctx context.Context, listener net.Listener, proxy Proxy, tell func(string)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer conn.Close()
				release := context.AfterFunc(ctx, func() { conn.Close() })
				defer release()
				err := proxy.Serve(ctx, conn)
				if err != nil && ctx.Err() == nil {
					tell("a connection has ended: " + err.Error())
				}
			})
		}
	})
	return func() {
		_ = listener.Close() // which ends Accept
		cancel()
		serving.Wait()
	}
}
