// Package command holds what every command shares: its streams, the global flags, the reading of its
// arguments, and the errors that decide its exit status.
package command

import (
	"context"
	"log/slog"
	"os"

	"instep/internal/cli/render"
	"instep/internal/config"
	"instep/internal/engine"
	"instep/internal/engine/driver"
	"instep/internal/migrate"
)

// Env is a command's surroundings. Results go to Stdout, and progress and logs to Stderr.
type Env struct {
	Stdin          *os.File
	Stdout, Stderr *render.Output
	Registry       engine.Registry

	// The global flags, which are set by the time that a command runs.
	Connections config.Connections
	Verbose     bool
	JSON        bool
}

// Trace returns what logs each query, or nil without --verbose.
func (e *Env) Trace() driver.Trace {
	if !e.Verbose {
		return nil
	}
	log := slog.New(slog.NewTextHandler(e.Stderr, nil))
	return func(sql string) { log.Info("query", "sql", sql) }
}

// NewDisplay returns a progress display. It has no bars under --verbose, whose log would tear them.
func (e *Env) NewDisplay() *render.Display { return render.NewDisplay(e.Stderr, !e.Verbose) }

func (e *Env) resolver() engine.Resolver {
	return engine.Resolver{Registry: e.Registry, Connections: e.Connections, Trace: e.Trace()}
}

// Pipeline reads a PIPELINE argument. Its error is one of usage.
func (e *Env) Pipeline(path string) (*engine.Pipeline, error) {
	p, err := e.resolver().Pipeline(path)
	return p, Usage(err)
}

// Target reads a TARGET argument, and returns what connects to it. Its error is one of usage.
func (e *Env) Target(arg string) (*engine.Pipeline, migrate.Opener, error) {
	p, err := e.resolver().Target(arg)
	if err != nil {
		return nil, nil, Usage(err)
	}
	open, err := p.Database()
	return p, open, Usage(err)
}

// Connect connects to a TARGET. The caller closes the database.
func (e *Env) Connect(ctx context.Context, arg string) (migrate.Database, error) {
	_, open, err := e.Target(arg)
	if err != nil {
		return nil, err
	}
	return open(ctx)
}
