package cli

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/clickhouse"
	chsink "instep/internal/clickhouse/sink"
	"instep/internal/config"
	"instep/internal/lake"
	lakesink "instep/internal/lake/sink"
	"instep/internal/mysql"
	"instep/internal/postgres"
	pgsink "instep/internal/postgres/sink"
	"instep/internal/replicate"
	"instep/internal/schema"
)

type sinkOpener = func(context.Context) (sinkEngine, error)

// sinkOf chooses the engine that stores a copy.
func (a *app) sinkOf(file *config.Pipeline, c config.Copy) (sinkOpener, error) {
	if c.EmptyNullArrays && c.Target.Scheme != "clickhouse" {
		return nil, errors.New("null_arrays is only for ClickHouse, since other copies store a NULL array as it is; remove it")
	}
	if isLake(c) {
		return lakeSink(file, c)
	}
	if c.Catalog != (config.Target{}) || c.CommitEvery != 0 {
		return nil, errors.New("catalog and commit_every are only for a lake; remove them")
	}
	switch c.Target.Scheme {
	case "clickhouse":
		return a.clickHouseSink(file, c)
	case "postgres", "postgresql":
		return a.postgresSink(file, c)
	}
	return nil, fmt.Errorf("a %s:// copy is not supported; this instep copies to clickhouse://, postgres://, file:// and s3://", c.Target.Scheme)
}

// typingOf says how a copy's types follow from its source's.
func typingOf(file *config.Pipeline, c config.Copy) replicate.Typing {
	fromMySQL := file.Source.Scheme == "mysql"
	typing := replicate.Typing{Verbatim: !fromMySQL}
	switch {
	case isLake(c):
		typing = lakesink.Typing
	case c.Target.Scheme == "clickhouse":
		typing = replicate.Typing{Digits: schema.MaxDecimalDigits, RefusesNullArrays: !c.EmptyNullArrays}
	}
	typing.RefusesZeroDates = fromMySQL && !c.ZeroDatesAsNull
	return typing
}

func (a *app) clickHouseSink(file *config.Pipeline, c config.Copy) (sinkOpener, error) {
	address, err := clickhouse.ParseAddress(c.Target.Address)
	return func(ctx context.Context) (sinkEngine, error) {
		return chsink.Open(ctx, chsink.Config{
			Address: address, Owner: file.Name + "/" + c.Name, Home: homeOf(file), Log: c.Mode == config.ModeLog, PartitionBy: c.PartitionBy, Trace: a.trace(),
		})
	}, err
}

func (a *app) postgresSink(file *config.Pipeline, c config.Copy) (_ sinkOpener, err error) {
	switch {
	case c.Mode == config.ModeLog:
		return nil, errors.New("mode: log is not supported in a postgres:// copy; use mode: mirror, or keep the log in ClickHouse")
	case len(c.PartitionBy) > 0:
		return nil, errors.New("partition_by is not supported in a postgres:// copy; remove it")
	}
	settings := pgsink.Config{Owner: file.Name + "/" + c.Name, Trace: a.trace()}
	settings.Address, err = postgres.ParseAddress(c.Target.Address)
	if err != nil {
		return nil, err
	}
	// sourceOf reports a source's URL that is wrong.
	if scheme := file.Source.Scheme; scheme == "postgres" || scheme == "postgresql" {
		origin, _ := postgres.ParseAddress(file.Source.Address)
		settings.Origin = &origin
	} else if origin, err := mysql.ParseAddress(file.Source.Address); err == nil {
		settings.Home = origin.Schema()
	}
	return func(ctx context.Context) (sinkEngine, error) { return pgsink.Open(ctx, settings) }, nil
}

func isLake(c config.Copy) bool { return c.Target.Scheme == "file" || c.Target.Scheme == "s3" }

func lakeConfig(file *config.Pipeline, c config.Copy) (settings lakesink.Config, err error) {
	switch {
	case c.Mode == config.ModeLog:
		return settings, errors.New("mode: log is not supported in a lake; use mode: mirror, whose earlier states instep lake scan --as-of reads")
	case len(c.PartitionBy) > 0:
		return settings, errors.New("partition_by is not supported in a lake; remove it")
	}
	settings = lakesink.Config{Owner: file.Name + "/" + c.Name, Retention: c.Retention, CommitEvery: c.CommitEvery}
	settings.Location, err = lake.Locate(c.Target.Address, c.Catalog.Address, file.Folder)
	return settings, err
}

func lakeSink(file *config.Pipeline, c config.Copy) (sinkOpener, error) {
	settings, err := lakeConfig(file, c)
	return func(ctx context.Context) (sinkEngine, error) { return lakesink.Open(ctx, settings) }, err
}
