package memorydb

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"instep/internal/check"
	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/schema"
)

var errLost = errors.New("the connection was lost")

// conn implements history.Database, with its journal and its history.
type conn struct {
	server  *Server
	process *Process
	lost    bool
}

// cut ends the connection, and so its claims. The server must be locked.
func (c *conn) cut() {
	c.lost = true
	maps.DeleteFunc(c.server.claims, func(_ string, holder *conn) bool { return holder == c })
}

func (c *conn) read(look func()) error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if c.lost {
		return errLost
	}
	look()
	return nil
}

// write commits a change. The process may be struck just before that, or before it hears of it.
func (c *conn) write(change func() error) error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.process.step(c)
	if c.lost {
		return errLost
	}
	err := change()
	c.process.step(c)
	if c.lost {
		return errLost
	}
	return err
}

func (c *conn) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	return ctx, c.write(func() error {
		for _, name := range append([]string{runID}, tables...) {
			if holder := c.server.claims[name]; holder != nil && holder != c {
				return fmt.Errorf("%s has another holder: %w", name, migrate.ErrClaimed)
			}
			c.server.claims[name] = c
		}
		return nil
	})
}

func (c *conn) Undo(ctx context.Context, job *migrate.Job) error {
	if c.server.Undo != nil {
		return c.server.Undo(ctx, job)
	}
	return c.amend(job.Run.ID, func(run *migrate.Run) error {
		delete(c.server.shadows, string(run.Position.InFlight))
		run.Position.InFlight = nil
		return nil
	})
}

func (*conn) Severity(err error) migrate.Severity {
	switch {
	case errors.Is(err, errLost):
		return migrate.Disconnected
	case errors.Is(err, ErrBusy):
		return migrate.Passing
	}
	return migrate.Fatal
}

func (c *conn) Journal() migrate.Journal { return c }

func (c *conn) History() history.Store { return c }

func (c *conn) Close() {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.cut()
}

// The language has no quotes, settings or privileges.

func (*conn) EndsInside(context.Context, string) (bool, error)        { return false, nil }
func (*conn) Check(context.Context) ([]check.Finding, error)          { return nil, nil }
func (*conn) Schema() string                                          { return "db" }
func (*conn) OtherToolsTables(context.Context) ([]schema.Name, error) { return nil, nil }
func (*conn) Place() string                                           { return "the records" }
func (*conn) ForgetSQL(r history.Record) string                       { return "FORGET " + string(r.Version) }
func (*conn) SessionReset(context.Context) (string, error)            { return "", nil }
