// Command replicate times instep run from Postgres to ClickHouse and to Postgres and from MySQL to ClickHouse, and its peers in the same run.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"instep/bench/harness"
	"instep/internal/testdb"
)

// Large enough that the default sizes stay in memory and force no checkpoint.
// Durability is at its defaults.
var serverSettings = []string{"shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h"}

// bench is the servers that the parts run on, and the figures so far.
type bench struct {
	workspace  harness.Workspace
	opts       options
	postgres   *testdb.Postgres
	clickHouse *testdb.ClickHouse
	report     report
}

// part is one experiment.
type part func(*bench, context.Context) error

var parts = map[string]part{
	"backlog":      onPostgres((*bench).backlog),
	"subscription": onPostgres((*bench).toPostgres),
	"load":         onPostgres((*bench).load),
	"lag":          onPostgres((*bench).lag),
	"transaction":  onPostgres((*bench).transaction),
	"mysql":        (*bench).fromMySQL,
}

func main() {
	o, err := parseOptions()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	harness.Main(func(ctx context.Context, w harness.Workspace) error {
		return (&bench{workspace: w, opts: o}).run(ctx)
	})
}

func (b *bench) run(ctx context.Context) (err error) {
	b.postgres, err = testdb.StartPostgres(ctx, "18", serverSettings...)
	if err != nil {
		return err
	}
	defer b.postgres.Close()
	if slices.ContainsFunc(b.opts.parts, func(name string) bool { return name != "subscription" }) {
		b.clickHouse, err = testdb.StartClickHouse(ctx)
		if err != nil {
			return err
		}
		defer b.clickHouse.Close()
	}
	defer b.report.print(os.Stdout) // the parts that passed, even if a later one fails
	for _, name := range b.opts.parts {
		progress("%s: preparing", name)
		if err := parts[name](b, ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// onPostgres gives an experiment an empty orders table in a database of its own.
func onPostgres(experiment func(*bench, context.Context, *source) error) part {
	return func(b *bench, ctx context.Context) error {
		s, err := newSource(ctx, b.postgres, "shop")
		if err != nil {
			return err
		}
		defer s.db.Close()
		if err := experiment(b, ctx, s); err != nil {
			return err
		}
		return s.drop(ctx)
	}
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
