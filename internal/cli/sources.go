package cli

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/config"
	"instep/internal/mysql"
	mysqlsource "instep/internal/mysql/source"
	"instep/internal/postgres"
	pgsource "instep/internal/postgres/source"
)

type sourceOpener = func(context.Context) (sourceEngine, error)

// sourceOf chooses the engine that reads a pipeline's source for one copy.
func (a *app) sourceOf(file *config.Pipeline, copyName string, threads int) (open sourceOpener, err error) {
	switch file.Source.Scheme {
	case "postgres", "postgresql":
		open, err = a.postgresSource(file, copyName, threads)
	case "mysql":
		open, err = a.mySQLSource(file, copyName)
	default:
		err = fmt.Errorf("a %s:// source is not supported; this instep copies from postgres:// and mysql://", file.Source.Scheme)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.SourceAt, err)
	}
	return open, nil
}

func (a *app) postgresSource(file *config.Pipeline, copyName string, threads int) (sourceOpener, error) {
	address, err := postgres.ParseAddress(file.Source.Address)
	return func(ctx context.Context) (sourceEngine, error) {
		return pgsource.Open(ctx, pgsource.Config{
			Address: address, Pipeline: file.Name, Copy: copyName, Patterns: file.Tables, Publications: file.Publications, Threads: threads, Trace: a.trace(),
		})
	}, err
}

func (a *app) mySQLSource(file *config.Pipeline, copyName string) (sourceOpener, error) {
	if len(file.Publications) > 0 {
		return nil, errors.New("a mysql:// source has no publications; choose its tables with tables")
	}
	address, err := mysql.ParseAddress(file.Source.Address)
	return func(ctx context.Context) (sourceEngine, error) {
		return mysqlsource.Open(ctx, mysqlsource.Config{Address: address, Pipeline: file.Name, Copy: copyName, Patterns: file.Tables, Trace: a.trace()})
	}, err
}

// homeOf is the database in a MySQL source's URL, which a copy treats as it does Postgres's public.
func homeOf(file *config.Pipeline) string {
	if address, err := mysql.ParseAddress(file.Source.Address); err == nil && file.Source.Scheme == "mysql" {
		return address.Schema()
	}
	return ""
}
