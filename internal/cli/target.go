package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"instep/internal/clickhouse"
	chalter "instep/internal/clickhouse/alter"
	"instep/internal/config"
	"instep/internal/migrate"
	"instep/internal/mysql"
	mysqlalter "instep/internal/mysql/alter"
	"instep/internal/postgres"
	pgalter "instep/internal/postgres/alter"
	"instep/internal/replicate"
)

// targetThen accepts a target and up to n further arguments; any number if n is negative.
func targetThen(n int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return errors.New("a target is needed")
		case n >= 0 && len(args) > n+1:
			return errors.New("too many arguments")
		}
		return nil
	}
}

// resolve reads a target. One that is no pipeline is given as the source of an empty one.
func (a *app) resolve(arg string) (*config.Pipeline, error) {
	if config.IsPipeline(arg) {
		return config.ReadPipeline(arg)
	}
	target, err := config.Resolve(arg, a.connections)
	return &config.Pipeline{Source: target}, err
}

// trace returns what logs each query, or nil.
func (a *app) trace() func(string) {
	if !a.verbose {
		return nil
	}
	log := slog.New(slog.NewTextHandler(a.stderr, nil))
	return func(sql string) { log.Info("query", "sql", sql) }
}

// opener picks the engine for a target. It also returns the target, as resolve gives it.
func (a *app) opener(arg string) (migrate.Opener, *config.Pipeline, error) {
	p, err := a.resolve(arg)
	if err != nil {
		return nil, nil, usageError{err}
	}
	open, err := a.openerOf(p)
	return open, p, err
}

func (a *app) openerOf(p *config.Pipeline) (open migrate.Opener, err error) {
	switch p.Source.Scheme {
	case "mysql":
		open, err = a.mysqlOpener(p)
	case "postgres", "postgresql":
		open, err = a.postgresOpener(p)
	case "clickhouse":
		open, err = a.clickHouseOpener(p)
	default:
		err = fmt.Errorf("%s:// targets are not supported; this instep alters mysql://, postgres:// and clickhouse://", p.Source.Scheme)
	}
	if err != nil {
		return nil, usageError{err}
	}
	return open, nil
}

// askSource connects to a pipeline's source as apply does, for one question.
func askSource[T any](ctx context.Context, a *app, p *config.Pipeline, ask func(migrate.Database) (T, error)) (answer T, err error) {
	open, err := a.openerOf(p)
	if err != nil {
		return answer, err
	}
	db, err := open(ctx)
	if err != nil {
		return answer, err
	}
	defer db.Close()
	return ask(db)
}

func (a *app) mysqlOpener(p *config.Pipeline) (migrate.Opener, error) {
	if len(p.Subscribers) > 0 {
		return nil, errors.New("subscribers are for a postgres:// source; a MySQL replica gets each change from the binlog")
	}
	address, err := mysql.ParseAddress(p.Source.Address)
	return func(ctx context.Context) (migrate.Database, error) {
		return asDatabase(mysqlalter.Open(ctx, address, a.trace()))
	}, err
}

func (a *app) postgresOpener(p *config.Pipeline) (_ migrate.Opener, err error) {
	c := pgalter.Config{Wanted: replicate.Patterns(p.Tables).Match, Foresee: foresees(p), Trace: a.trace()}
	c.Address, err = postgres.ParseAddress(p.Source.Address)
	if err != nil {
		return nil, err
	}
	for i, target := range p.Subscribers {
		if target.Scheme != "postgres" && target.Scheme != "postgresql" {
			return nil, fmt.Errorf("subscriber %d is %s://, and must be postgres://", i+1, target.Scheme)
		}
		address, err := postgres.ParseAddress(target.Address)
		if err != nil {
			return nil, fmt.Errorf("subscriber %d: %w", i+1, err)
		}
		c.Subscribers = append(c.Subscribers, address)
	}
	return func(ctx context.Context) (migrate.Database, error) { return asDatabase(pgalter.Open(ctx, c)) }, nil
}

func (a *app) clickHouseOpener(p *config.Pipeline) (migrate.Opener, error) {
	address, err := clickhouse.ParseAddress(p.Source.Address)
	return func(ctx context.Context) (migrate.Database, error) {
		return asDatabase(chalter.Open(ctx, address, a.trace()))
	}, err
}

// asDatabase keeps a nil pointer out of the interface.
func asDatabase[D migrate.Database](db D, err error) (migrate.Database, error) {
	if err != nil {
		return nil, err
	}
	return db, nil
}

// onTarget adapts a function of the connected target, and of the arguments after it, to a command.
func (a *app) onTarget(run func(ctx context.Context, db migrate.Database, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		open, _, err := a.opener(args[0])
		if err != nil {
			return err
		}
		db, err := open(cmd.Context())
		if err != nil {
			return err
		}
		defer db.Close()
		return run(cmd.Context(), db, args[1:])
	}
}
